"""Bounds on untrusted input. Each lies well above what the published datasets need."""

PIXELS_PER_IMAGE = 2**27
PIXELS_PER_OUTLINE = 2**21  # Rasterising takes time and memory in proportion.
BYTES_PER_IMAGE = 2**29
BYTES_PER_LINE = 2**22
BYTES_PER_TEXT_FILE = 2**28
LINES_PER_TEXT_FILE = 2**24
TAGS_PER_XML_FILE = 2**23
BYTES_PER_YAML_FILE = 2**20
BYTES_PER_JSON_FILE = 2**32
BYTES_PER_UNPACKED_JSON = 2**30
# Parsed JSON takes several times the room of its text, and a list of `{}` far more. Any file may take the first of
# these, and a larger one so many bytes for each of its own. A packed one is held to the last, since it can be tiny.
JSON_MEMORY_ON_TRUST = 2**28
JSON_MEMORY_PER_BYTE = 16
MEMORY_PER_UNPACKED_JSON = 2**32
ROWS_PER_TABLE = 2**26
NESTING_DEPTH = 64
FRAMES_PER_SEQUENCE = 2**21
# Summed over a sequence's tracks, each counted from its first frame to its last.
TRACKED_FRAMES_PER_SEQUENCE = 2**24
FRAMES_ON_TRUST = 2**16
FRAMES_PER_BOX_OR_IMAGE = 2**7


def most_frames(known: int) -> int:
    """Return how many frames, and how many tracked frames, a sequence may have for its `known` boxes and images.

    Both take room even where no file and no box stands for them, so one stray number could fill a disk.
    """
    return FRAMES_ON_TRUST + FRAMES_PER_BOX_OR_IMAGE * known
