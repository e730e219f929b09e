"""Parsing an export's `<track>` and `<image>` elements."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple
from xml.etree.ElementTree import Element

from indexer.files import Files
from indexer.parsing.documents import cause_of, read_long_xml
from indexer.parsing.placements import Size
from indexer.readers.cvat.meta import Meta, Task, stated_size
from indexer.readers.cvat.shapes import KINDS, Shape, read_shape
from indexer.readers.cvat.tracks import Object

_FAULTS_NAMED = 10


class Image(NamedTuple):
    number: int
    name: str
    subset: str
    size: Size | None
    objects: list[Object]


@dataclass
class Labels:
    tracks: list[Object] = field(default_factory=list)
    images: list[Image] = field(default_factory=list)


def read_labels(files: Files, path: str, meta: Meta) -> dict[Task, Labels]:
    """Return each task's labels, with frames counted in its own video. A faulty shape costs only itself."""
    return _Parser(files, path, meta).parse()


class _Parser:
    def __init__(self, files: Files, path: str, meta: Meta) -> None:
        self._files, self._path, self._meta = files, path, meta
        self._tasks = {task.id: task for task in meta.tasks}
        self._labels: dict[Task, Labels] = defaultdict(Labels)
        self._left_out: Counter[str] = Counter()
        self._faults = 0

    def parse(self) -> dict[Task, Labels]:
        for element in read_long_xml(self._files, self._path):
            try:
                if element.tag == "track":
                    self._add_track(element, self._task_of(element))
                elif element.tag == "image":
                    self._add_image(element, self._task_of(element))
            except (KeyError, ValueError) as error:
                self._report(_title(element), error)
        if self._faults > _FAULTS_NAMED:
            self._files.report("bad_record", f"{self._faults - _FAULTS_NAMED:,} more are left out", self._path)
        if self._left_out:
            counts = ", ".join(f"{count:,} <{kind[:40]}>" for kind, count in self._left_out.most_common(_FAULTS_NAMED))
            message = f"these are left out, as only boxes, polygons, ellipses and masks are read: {counts}"
            self._files.report("unsupported_shape", message, self._path, severity="warning")
        return self._labels

    def _task_of(self, element: Element) -> Task:
        task = self._meta.tasks[0] if len(self._meta.tasks) == 1 else self._tasks.get(element.attrib["task_id"])
        if task is None:
            raise ValueError("its task_id is that of no task")
        if element.tag == "track" and self._meta.lists_images and not task.is_of_video:
            raise ValueError("it lies among still images")
        return task

    def _add_track(self, track: Element, task: Task) -> None:
        shapes: dict[int, Shape] = {}
        for element in self._readable(track):
            try:
                number = int(element.attrib["frame"]) - task.offset
                shape = read_shape(element, number, self._meta.input_types)
                if shape.is_outside and task.stop is not None and number > task.stop:
                    continue  # It only ends a track on the last frame.
                _check_covered(task, number)
                if shapes.setdefault(number, shape) is not shape:
                    raise ValueError("the track has an earlier shape on that frame")
            except (KeyError, ValueError) as error:
                self._report(f"the shape on frame {element.get('frame', '?')[:20]} of {_title(track)}", error)
        if shapes:
            id = int(text) if (text := track.get("id", "")).isdecimal() and len(text) < 10 else None
            self._labels[task].tracks.append(Object(id, _label(track), [shapes[each] for each in sorted(shapes)]))

    def _add_image(self, image: Element, task: Task) -> None:
        number, objects = int(image.attrib["id"]) - task.offset, []
        name, size = image.attrib["name"].replace("\\", "/"), stated_size(image.get("width"), image.get("height"))
        if task.is_of_video or not self._meta.lists_images:
            _check_covered(task, number)
        for element in self._readable(image):
            try:
                objects.append(Object(None, _label(element), [read_shape(element, number, self._meta.input_types)]))
            except (KeyError, ValueError) as error:
                self._report(f"a <{element.tag}> of {_title(image)}", error)
        self._labels[task].images.append(Image(number, name, image.get("subset") or task.subset, size, objects))

    def _readable(self, parent: Element) -> list[Element]:
        self._left_out.update(element.tag for element in parent if element.tag not in KINDS)
        return [element for element in parent if element.tag in KINDS]

    def _report(self, what: str, fault: Exception) -> None:
        self._faults += 1
        if self._faults <= _FAULTS_NAMED:
            self._files.report("bad_record", f"{what} is left out: {cause_of(fault)[:200]}; correct it", self._path)


def _check_covered(task: Task, number: int) -> None:
    if number < task.start or (number - task.start) % task.step or (task.stop is not None and number > task.stop):
        raise ValueError(f"it is not among its task's frames, {task.start} to {task.stop} in steps of {task.step}")


def _label(element: Element) -> str | None:
    return element.get("label", "").strip() or None


def _title(element: Element) -> str:
    return f"{element.tag} {element.get('id', '?')[:20]}"
