"""YouTube-BoundingBoxes, in any of its three layouts. A sequence is one clip, which follows one object."""

from collections.abc import Iterator

from indexer.facts import Facts
from indexer.files import Files
from indexer.jobs import Job
from indexer.readers.footage_names import BY_YOUTUBE_ID
from indexer.readers.youtube_bb import clip_folders, devkit, official_csv

FACTS = Facts(has_short_tracks=True, repeats_others=60, has_split_lists=True, footage_name=BY_YOUTUBE_ID)

# Converted copies come first: they have frames, and often keep the CSV that they were made from.
_LAYOUTS = (devkit, clip_folders, official_csv)


def detect(files: Files) -> bool:
    return any(layout.detect(files) for layout in _LAYOUTS)


def scan(files: Files) -> Iterator[Job]:
    layout = next((layout for layout in _LAYOUTS if layout.detect(files)), official_csv)
    return layout.scan(files)
