"""The file that describes a YOLO dataset: Ultralytics' YAML, Darknet's `obj.data`, or a bare list of classes."""

import re
from dataclasses import dataclass, field
from typing import Any

import yaml

from indexer import limits
from indexer.errors import UnreadableFile
from indexer.files import Files, join
from indexer.parsing.one_object import find_file
from indexer.parsing.split_names import plain_split
from indexer.parsing.text import ascii_of, decode, read_lines

SUFFIXES = (".yaml", ".yml", ".data")
CLASS_FILES = ("classes.txt", "_darknet.labels")

_USUAL_NAMES = ("data.yaml", "dataset.yaml", "obj.data")
_CLASSES = re.compile(r"""(?m)(?:^|[{,])\s*["']?(names|nc|classes)["']?\s*[:=]""")
_SPLITS = re.compile(r"""(?mi)(?:^|[{,])\s*["']?(train|val|valid|validation|test)["']?\s*[:=]|\.txt\s*$""")
_SETTING = re.compile(r"\s*([^#=]+?)\s*=\s*(.*?)\s*")
_NULLS = ("", "~", "null", "none")
_HEAD_BYTES = 2**16
_FILES_PROBED = 20


@dataclass(frozen=True)
class Description:
    """What the file at `path` says about the dataset in the folder or zip `base`.

    `subsets` gives each one's folders and lists of pictures as written, which is relative to `top` or to `base`.
    `keypoint_values` is how many numbers a row has for its key points.
    """

    base: str
    path: str | None = None
    names: dict[int, str] = field(default_factory=dict)
    subsets: dict[str, list[str]] = field(default_factory=dict)
    top: str = ""
    keypoint_values: int = 0


def description_files(files: Files, base: str) -> list[str]:
    paths = (join(base, name) for name in files.names(base, SUFFIXES)[:_FILES_PROBED])
    return [path for path in paths if is_description(files, path)]


def is_description(files: Files, path: str) -> bool:
    """Return whether the file names classes, and has splits too or lies beside `labels`."""
    try:
        head = ascii_of(files.head(path, _HEAD_BYTES)).replace("\r", "\n") if path.lower().endswith(SUFFIXES) else ""
    except UnreadableFile:  # What cannot be read is no evidence for a format.
        return False
    return bool(_CLASSES.search(head) and (_SPLITS.search(head) or "labels" in files.listing(path.rpartition("/")[0])))


def read_description(files: Files, base: str, path: str | None = None) -> Description:
    """Read the file at `path`, or else the one in `base`. A dataset can do without."""
    if path is None and (found := description_files(files, base)):
        path, *others = [each for each in found if each.rpartition("/")[2].lower() in _USUAL_NAMES][:1] or found
        if others:
            reason = f"{others[0]} describes this folder too; give the path of the one to read"
            raise UnreadableFile(path, "ambiguous", reason)
    # One of the usual name is read even if it names no classes: it may be damaged, or still give the splits.
    path = path or find_file(files, base, _USUAL_NAMES)
    if path is None:
        return Description(base, names=class_names(files, base))
    settings = _darknet_settings(files, path) if path.lower().endswith(".data") else _yaml_settings(files, path)
    try:
        description = Description(
            base,
            path,
            _names(settings.get("names")) or class_names(files, base, settings.get("names")),
            {key: paths for key, value in settings.items() if (paths := _subset_paths(key, value))},
            "".join(_texts("path", settings.get("path"))[:1]),
            _keypoint_values(settings.get("kpt_shape")),
        )
    except ValueError as error:
        raise UnreadableFile(path, "damaged_file", f"{error}; correct it") from None
    count, named = settings.get("nc") or settings.get("classes"), len(description.names)
    if named and isinstance(count, str) and count.isdecimal() and count != str(named):
        message = f"it counts {count[:20]} classes but has {named} names, so boxes may get the wrong ones; correct it"
        files.report("count_mismatch", message, path, severity="warning")
    return description


def class_names(files: Files, folder: str, stated: Any = None) -> dict[int, str]:
    """Read the folder's file of classes, where class k is line k from 0. `stated` is its path on any machine."""
    found = [*files.names(folder, ".names"), *(name for name in CLASS_FILES if name in files.listing(folder))]
    found = [name for name in found if isinstance(stated, str) and stated.endswith(name)] or found
    lines = read_lines(files, join(folder, found[0])) if found else []
    return {number: name for number, line in enumerate(lines) if (name := line.strip(' \t,;"'))}


def _yaml_settings(files: Files, path: str) -> dict[str, Any]:
    text = decode(files.read(path, limits.BYTES_PER_YAML_FILE), path)
    try:
        # This loader makes only text, lists and maps: no tag is acted on, and the classes `no` and `007` stay so.
        settings = yaml.load(text, yaml.BaseLoader)
    except yaml.YAMLError as error:
        mark, cause = getattr(error, "problem_mark", None), getattr(error, "problem", error)
        reason = f"this is not valid YAML ({cause}); correct it"
        raise UnreadableFile(path, "damaged_file", reason, mark.line + 1 if mark else None) from None
    except RecursionError:
        raise UnreadableFile(path, "over_limit", "the YAML nests too deeply; check it") from None
    if not isinstance(settings, dict):
        raise UnreadableFile(path, "damaged_file", "it has no keys such as names and train; correct it")
    return settings


def _darknet_settings(files: Files, path: str) -> dict[str, Any]:
    return {found[1]: found[2] for line in read_lines(files, path) if (found := _SETTING.fullmatch(line))}


def _names(value: Any) -> dict[int, str]:
    if isinstance(value, list):
        value = {str(number): name for number, name in enumerate(value)}
    if not isinstance(value, dict):
        return {}
    if not all(key.isdecimal() and isinstance(name, str) for key, name in value.items()):
        raise ValueError("names must be a list of names, or a map from numbers to names")
    return {int(key): name for key, name in value.items() if name}


def _subset_paths(key: str, value: Any) -> list[str]:
    """CVAT writes a key for any subset, with a list of the same name."""
    is_own_list = (
        isinstance(value, str) and value.rpartition("/")[2] == f"{key}.txt" and key not in ("names", "classes")
    )
    return _texts(key, value) if plain_split(key) or is_own_list else []


def _texts(key: str, value: Any) -> list[str]:
    values = value if isinstance(value, list) else [value or ""]
    if not all(isinstance(each, str) for each in values):
        raise ValueError(f"{key} must be a path or a list of paths")
    return [each.strip() for each in values if each.strip().lower() not in _NULLS]


def _keypoint_values(shape: Any) -> int:
    if not shape:
        return 0
    if not (isinstance(shape, list) and len(shape) == 2 and all(isinstance(n, str) and n.isdecimal() for n in shape)):
        raise ValueError("kpt_shape must be two whole numbers, such as [17, 3]")
    return int(shape[0]) * int(shape[1])
