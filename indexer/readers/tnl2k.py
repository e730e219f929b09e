"""TNL2K: `<split>/<sequence>/`, with `imgs/`, `groundtruth.txt` and `language.txt`."""

from collections.abc import Iterator

from indexer.facts import Facts
from indexer.files import Files
from indexer.jobs import Job
from indexer.parsing.one_object import find_file
from indexer.readers import described
from indexer.readers.footage_names import by_published_name

FACTS = Facts(lists_are_splits=True, footage_name=by_published_name("tnl2k"))

_SENTENCE = "language.txt"


def detect(files: Files) -> bool:
    return described.detect(files, _has_sentence)


def scan(files: Files) -> Iterator[Job]:
    return described.scan(files, _SENTENCE, has_classes=False)


def _has_sentence(files: Files, folder: str) -> bool:
    return bool(find_file(files, folder, (_SENTENCE,)))
