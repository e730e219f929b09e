"""The annotation files in a dataset's root that its reader did not use."""

import re
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path, PurePosixPath

from indexer.errors import UnreadableFile
from indexer.files import Files, join
from indexer.outputs import is_own_output
from indexer.parsing.text import ascii_of
from indexer.readers.sampling import LABEL_WORD, some_files

_TABLES, _DOCUMENTS = (".txt", ".csv", ".tsv"), (".json", ".jsonl", ".xml")
_LABEL_KEY = re.compile(r'["<](annotations?|b?box(es)?|bndbox|box2d|segmentations?|shapes|track)[">\s]')
_NUMBER = re.compile(r"-?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")
_BYTES_PROBED = 4096
_NAMED_PER_FOLDER = 4

# What the published datasets ship beside the labels that are read.
_USUAL = {
    "cityscapes": r"_polygons\.json$|(^|/)(gtCoarse|gtBbox\w+|camera|vehicle|timestamp)\w*/",
    "co3d": r"(^|/)(eval_batches|set_lists)",
    "coco": r"(captions|person_keypoints|stuff|panoptic)_\w+\.json$",
    "imagenet": r"Annotations/CLS-LOC/|(^|/)LOC_\w+\.\w+$|devkit|(_boxes|val_annotations)\.txt$",
    "imagenet-vid": r"(^|/)(DET|CLS-LOC|ImageSets|devkit)/",
    "mot": r"(^|/)det/|-(DPM|FRCNN|SDP)/",
    "otb": r"(^|/)cfg\.json$",
    "uav123": r"(^|/)(att|UAV20L)/",
}


def passed_over(root: Path, format: str, unread: Callable[[list[str]], list[str]]) -> list[str]:
    """Return annotation files, or patterns such as `labels/*.txt` for many, from a sample of the tree.

    `unread` returns those of some paths that were not read.
    """
    files, usual = Files(root), re.compile(_USUAL.get(format, "^$"))
    paths = (join(folder, name) for folder, names in some_files(files) for name in names)
    candidates = [path for path in paths if path.lower().endswith(_TABLES + _DOCUMENTS) and not usual.search(path)]
    alike = defaultdict[str, list[str]](list)
    for path in unread(candidates) if candidates else ():
        alike[join(path.rpartition("/")[0], f"*{PurePosixPath(path).suffix}")].append(path)
    found = []
    for pattern, group in alike.items():
        likeliest = sorted(group, key=lambda path: not LABEL_WORD.search(path))[: 4 * _NAMED_PER_FOLDER]
        labels = [path for path in likeliest if _holds_labels(files, path)]
        found += [pattern] if len(labels) > _NAMED_PER_FOLDER else labels
    return found


def _holds_labels(files: Files, path: str) -> bool:
    try:
        head = ascii_of(files.head(path, _BYTES_PROBED))
    except UnreadableFile:  # What cannot be read is no evidence.
        return False
    if path.lower().endswith(_TABLES):
        rows = ([cell for cell in re.split(r"[\s,;]+", line) if _NUMBER.fullmatch(cell)] for line in head.splitlines())
        holds_labels = any(len(row) >= 4 and not {*row} <= {"0", "1"} for row in rows)  # A row of flags is no box.
    else:
        holds_labels = bool(LABEL_WORD.search(path) or _LABEL_KEY.search(head))
    file = Path(files.absolute(path))
    return holds_labels and not (file.is_file() and is_own_output(file))
