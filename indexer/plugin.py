"""What a reader of your own needs. Register it in the entry-point group `framedex.readers`."""

from indexer.errors import UnreadableFile
from indexer.facts import Facts
from indexer.files import Files
from indexer.jobs import Job
from indexer.parsing.documents import read_json
from indexer.parsing.frames import first_size, listed_frames
from indexer.parsing.text import read_lines
from indexer.records import Frames, Sequence, Track

__all__ = [
    "Facts",
    "Files",
    "Frames",
    "Job",
    "Sequence",
    "Track",
    "UnreadableFile",
    "first_size",
    "listed_frames",
    "read_json",
    "read_lines",
]
