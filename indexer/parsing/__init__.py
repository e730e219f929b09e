"""What the readers share: each kind of file is parsed, and each kind of damage met, in one place."""
