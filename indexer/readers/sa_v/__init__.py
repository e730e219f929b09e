"""SA-V: videos with masklets in JSON files for training, and with a folder of PNGs for each object in val and test."""

from collections.abc import Iterator

import polars as pl

from indexer.errors import FramedexError
from indexer.facts import Facts
from indexer.files import Files
from indexer.jobs import Job
from indexer.readers.sa_v import masklets, object_folders

FACTS = Facts(
    has_occlusion_labels=False,  # Three frames of four have no labels, and those are not occlusions.
    is_subsampled=True,
    sized_frames="every",
    has_split_lists=True,
    footage_name="sa-v:" + pl.col("sequence").str.extract(r"(?:^|/)(sav_\d{6})$"),
)


def detect(files: Files) -> bool:
    return masklets.detect(files) or object_folders.detect(files)


def scan(files: Files, automatic: bool = True) -> Iterator[Job]:
    if automatic not in (True, False):
        raise FramedexError(f"The option automatic must be true or false, not {automatic!r}.")
    yield from masklets.jobs(files, automatic)
    yield from object_folders.jobs(files)
