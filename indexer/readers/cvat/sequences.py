"""Reading one export: a sequence for each task of a video, and one for each still picture."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import PurePosixPath

import numpy as np

from indexer.errors import UnreadableFile
from indexer.files import Files, join
from indexer.parsing.clip_matching import Clip, report_no_clip
from indexer.parsing.frames import check_stated_length, is_listed
from indexer.parsing.sequence_names import first_unique
from indexer.readers.cvat import footage
from indexer.readers.cvat.exports import Export
from indexer.readers.cvat.labels import Image, Labels, read_labels
from indexer.readers.cvat.meta import Meta, Task
from indexer.readers.cvat.shapes import Shape
from indexer.readers.cvat.tracks import Object, gaps, interpolated, make_tracks
from indexer.records import Frames, Sequence, check_extent

_Reading = tuple[str, Callable[[], Sequence]]  # A sequence's name, and how to read it.


@dataclass
class Plan:
    """What is settled about a task before its labels are read. The last three fields are for a video."""

    task: Task
    is_video: bool
    split: str | None
    lists: tuple[str, ...]
    pictures: list[str]
    clip: Clip | None = None
    name: str = ""


def read_export(files: Files, export: Export, meta: Meta, plans: list[Plan]) -> list[Sequence]:
    labels, sequences = read_labels(files, export.path, meta), []
    for name, read in [*_videos(files, export, plans, labels), *_stills(files, export, plans, labels)]:
        files.sequence = name
        try:
            sequences.append(read())
        except UnreadableFile as error:
            files.report_unreadable(error)
    return sequences


def _videos(files: Files, export: Export, plans: list[Plan], labels: dict[Task, Labels]) -> Iterator[_Reading]:
    for plan in (plan for plan in plans if plan.is_video):
        shared = any(other is not plan and other.pictures == plan.pictures for other in plans)
        yield plan.name, partial(_video, files, export.path, plan, labels[plan.task], shared)


def _stills(files: Files, export: Export, plans: list[Plan], labels: dict[Task, Labels]) -> Iterator[_Reading]:
    stills, choices = [], list[tuple[str, ...]]()
    for plan in plans:
        if not plan.is_video and (images := labels[plan.task].images):
            folder = footage.stills_folder(files, export, images[0].subset, [image.name for image in images])
            for image in images:
                stem, subset = PurePosixPath(image.name).stem, image.subset
                choices.append((stem, f"{subset}/{stem}", image.name, f"{plan.task.id}/{image.number}/{image.name}"))
                stills.append((plan, image, join(folder, image.name)))
    for (plan, image, picture), name in zip(stills, first_unique(choices), strict=True):
        yield name, partial(_still, files, export.path, plan, image, name, picture)


def _still(files: Files, path: str, plan: Plan, image: Image, name: str, picture: str) -> Sequence:
    exists = is_listed(files, picture)
    placement = footage.place_picture(files, picture if exists else None, image.size)
    tracks = make_tracks(files, path, image.objects, range(image.number, image.number + 1), [placement])
    frames = Frames([picture], exists, size=placement.size, annotated=True)
    return Sequence(name, frames, tracks, split=plan.split, lists=plan.lists, is_video=False)


def _video(files: Files, path: str, plan: Plan, labels: Labels, shared: bool) -> Sequence:
    task, objects = plan.task, [*labels.tracks, *(each for image in labels.images for each in image.objects)]
    last = max([task.start, *(each.shapes[-1].frame for each in objects), *(each.number for each in labels.images)])
    covered = range(task.start, (last if task.stop is None else task.stop) + 1, task.step)
    if plan.clip:
        frames, numbers, placements = footage.from_clip(files, path, task, plan.clip, covered)
    else:
        check_stated_length(len(covered), len(plan.pictures) + sum(len(each.shapes) for each in objects), path)
        frames, numbers, placements = footage.from_pictures(files, path, task, plan.pictures, covered, shared)
        if not plan.pictures:
            report_no_clip(files, path, task.source)
    if labels.images:
        annotated = {image.number for image in labels.images}
        if len(objects) > len(labels.tracks):
            cause = "an export for images has no track ids, so each shape is a track of one box"
            files.report("no_track_ids", f"{cause}; export CVAT for video to keep them", path, severity="warning")
    elif any(not shape.is_key for each in objects for shape in each.shapes):
        annotated = set(covered) - _deleted_frames(objects, task.step)
    else:
        annotated = set(covered)
        _fill_gaps(files, path, task, objects, len(numbers))
    frames.annotated = np.array([number in annotated for number in numbers])
    tracks = make_tracks(files, path, objects, numbers, placements)
    return Sequence(plan.name, frames, tracks, split=plan.split, lists=plan.lists)


def _deleted_frames(objects: list[Object], step: int) -> set[int]:
    """CVAT writes every frame of a track, so one that a track skips and no other has was deleted by the annotator."""
    skipped = {frames for each in objects for _, _, frames in gaps(each.shapes, step, None)}
    return set[int]().union(*skipped) - {shape.frame for each in objects for shape in each.shapes}


def _fill_gaps(files: Files, path: str, task: Task, objects: list[Object], num_frames: int) -> None:
    """Complete the tracks of a file that holds only key frames."""

    def end(shapes: list[Shape]) -> int | None:
        # CVAT gives a lone shape no `outside` row near the task's end, and compares that with a project's numbers.
        is_lone = len(shapes) == 1 and shapes[0].frame + task.offset + task.step >= (task.stop or 0)
        return None if is_lone else task.stop

    stretches = [(each, list(gaps(each.shapes, task.step, end(each.shapes)))) for each in objects]
    if added := sum(len(frames) for _, own in stretches for _, _, frames in own):
        written = sum(len(each.shapes) for each in objects)
        check_extent(num_frames, written + added, written + num_frames)
        for each, own in stretches:
            each.shapes += [shape for stretch in own for shape in interpolated(*stretch)]
            each.shapes.sort(key=lambda shape: shape.frame)
        message = f"it holds only key frames, so {added:,} boxes after them are interpolated, as CVAT does"
        files.report("interpolated", message, path, severity="warning")
