"""Which frames a sample has: integers in, integers out, and no file is read."""
