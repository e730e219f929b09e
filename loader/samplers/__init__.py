"""Which frames: integers in, integers out."""
