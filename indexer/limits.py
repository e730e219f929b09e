"""Bounds on untrusted input. Each lies well above what the published datasets need."""

PIXELS_PER_IMAGE = 2**27
BYTES_PER_IMAGE = 2**29
BYTES_PER_LINE = 2**22
BYTES_PER_TEXT_FILE = 2**28
LINES_PER_TEXT_FILE = 2**24
BYTES_PER_JSON_FILE = 2**32
BYTES_PER_UNPACKED_JSON = 2**30
ROWS_PER_TABLE = 2**26
NESTING_DEPTH = 64
FRAMES_PER_SEQUENCE = 2**21
# Summed over a sequence's tracks, each counted from its first frame to its last.
TRACKED_FRAMES_PER_SEQUENCE = 2**24
