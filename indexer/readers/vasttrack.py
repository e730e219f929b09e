"""VastTrack: `<split>/<class>/<class>-<k>/`, with `imgs/`, `Groundtruth.txt` and `nlp.txt`."""

from collections.abc import Iterator

from indexer.facts import Facts
from indexer.files import Files
from indexer.jobs import Job
from indexer.readers import described
from indexer.readers.footage_names import by_published_name

FACTS = Facts(lists_are_splits=True, footage_name=by_published_name("vasttrack"))

_SENTENCE = "nlp.txt"


def detect(files: Files) -> bool:
    return described.detect(files, _is_own)


def scan(files: Files) -> Iterator[Job]:
    return described.scan(files, _SENTENCE, has_classes=True)


def _is_own(files: Files, folder: str) -> bool:
    """Return whether the sequence has a mark that LaSOT's lack, and one that people's own folders lack."""
    *_, parent, name = (files.root_name, *folder.split("/"))
    inside, category = files.listing(folder), described.class_of(name)
    differs_from_lasot = ("imgs" in inside or "Groundtruth.txt" in inside) and "full_occlusion.txt" not in inside
    return differs_from_lasot and category is not None and (category == parent or _SENTENCE in inside)
