"""An export's `<meta>`: which frames each task covers, and the attributes' types. People's names are never read."""

import re
from dataclasses import dataclass
from xml.etree.ElementTree import Element

from indexer import limits
from indexer.errors import UnreadableFile
from indexer.files import Files
from indexer.parsing.documents import read_long_xml
from indexer.parsing.placements import Size

DEFAULT_SUBSET = "default"

_STEP = re.compile(r"step\s*=\s*([0-9]{1,9})")


@dataclass(frozen=True)
class Task:
    """A task or a job. It covers the frames `start`, `start` + `step` and so on to `stop`, if the file gives that.

    A project adds `offset` to its frames' numbers. `size` and `source` are those of its video, where they are stated.
    """

    id: str = ""
    name: str = ""
    subset: str = DEFAULT_SUBSET
    start: int = 0
    stop: int | None = None
    step: int = 1
    offset: int = 0
    size: Size | None = None
    source: str = ""
    is_job: bool = False
    is_of_video: bool = False


@dataclass(frozen=True)
class Meta:
    """`input_types` are by attribute name. `lists_images` is true for "CVAT for images", and false for "for video"."""

    tasks: list[Task]
    input_types: dict[str, str]
    lists_images: bool


def read_meta(files: Files, path: str) -> Meta:
    meta, first = Element("meta"), None
    for element in read_long_xml(files, path):
        if element.tag == "meta":
            meta = element
        elif element.tag in ("track", "image"):
            first = element.tag
            break
    blocks = [*meta.findall("task"), *meta.findall("job"), *meta.findall("project/tasks/task")]
    if not blocks and first is None:
        raise UnreadableFile(path, "damaged_file", "it has no task, track or image; export it from CVAT again")
    tasks, offset = list[Task](), 0
    try:
        for block in blocks:
            is_same_subset = bool(tasks) and tasks[-1].subset == _subset(block)
            tasks.append(task := _task(block, meta, offset if is_same_subset else 0))
            offset = task.offset + task.start + task.step * (_whole(block, "size") or 0)
    except ValueError as error:
        raise UnreadableFile(path, "damaged_file", f"{error}; correct it or export it again") from None
    return Meta(tasks or [Task(is_of_video=first == "track")], _input_types(meta), first == "image")


def stated_size(width: str | None, height: str | None) -> Size | None:
    """Return the size, or None if either side is empty or 0. One that cannot be right is a ValueError."""
    sides = float(width or 0), float(height or 0)
    if not (min(sides) >= 0 and max(*sides, sides[0] * sides[1]) <= limits.PIXELS_PER_IMAGE):
        raise ValueError(f"its size is not within the limit of {limits.PIXELS_PER_IMAGE:,} pixels")
    return (int(sides[0]), int(sides[1])) if min(sides) >= 1 else None


def _task(block: Element, meta: Element, offset: int) -> Task:
    def of_video(tag: str) -> str:
        return _text(block, tag) or _text(meta, tag)

    step = max(int(found[1]), 1) if (found := _STEP.search(_text(block, "frame_filter"))) else 1
    start, stop, count = _whole(block, "start_frame") or 0, _whole(block, "stop_frame"), _whole(block, "size")
    if count and not stop:  # Early versions write 0 for the end of the video.
        stop = start + (count - 1) * step
    if stop is not None and not start <= stop < limits.FRAMES_PER_SEQUENCE:
        raise ValueError(f"its frames {start:,} to {stop:,} are not within 0 to {limits.FRAMES_PER_SEQUENCE - 1:,}")
    size = stated_size(of_video("original_size/width"), of_video("original_size/height"))
    return Task(
        id=_text(block, "id"),
        name=_text(block, "name"),
        subset=_subset(block),
        start=start,
        stop=None if stop is None else stop - (stop - start) % step,
        step=step,
        offset=offset,
        size=size,
        source=of_video("source").replace("\\", "/").rpartition("/")[2],
        is_job=block.tag == "job",
        is_of_video=size is not None or _text(block, "mode") == "interpolation",
    )


def _input_types(meta: Element) -> dict[str, str]:
    """A name that labels use with different types is text."""
    types: dict[str, str] = {}
    for attribute in meta.iterfind("*/labels/label/attributes/attribute"):
        name, own = _text(attribute, "name"), _text(attribute, "input_type")
        types[name] = own if types.get(name, own) == own else "text"
    return types


def _subset(block: Element) -> str:
    return _text(block, "subset") or DEFAULT_SUBSET


def _text(block: Element, tag: str) -> str:
    return block.findtext(tag, "").strip()


def _whole(block: Element, tag: str) -> int | None:
    if (text := _text(block, tag)) and not re.fullmatch(r"[0-9]{1,18}", text):
        raise ValueError(f"<{tag}> holds {text[:40]!r}, which is not a whole number")
    return int(text) if text else None
