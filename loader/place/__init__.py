"""Which part of each frame goes where in the output: arrays in, arrays out, and no file is read."""
