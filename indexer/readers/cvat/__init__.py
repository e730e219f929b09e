"""CVAT's XML exports, "for video" and "for images", with their pictures or beside the user's own clips."""

import re
from collections import Counter
from collections.abc import Iterator
from functools import partial
from pathlib import Path, PurePosixPath

from indexer.errors import UnreadableFile
from indexer.facts import Facts
from indexer.files import Files, join
from indexer.jobs import Job
from indexer.parsing.clip_matching import Wanted, match_clips
from indexer.parsing.sequence_names import first_unique
from indexer.parsing.split_names import plain_split, split_named, strictest
from indexer.readers.cvat.exports import Export, export_at, exports_in, find_exports, has_export
from indexer.readers.cvat.footage import frame_pictures, is_exported
from indexer.readers.cvat.meta import DEFAULT_SUBSET, Meta, Task, read_meta
from indexer.readers.cvat.sequences import Plan, read_export

# A subset is free text, and most are mere groups, such as `day_1`. These are meant to stay unseen.
_HELD_OUT = re.compile(r"(?i)(hold|held).?out|eval(uation)?|dev|minival")

FACTS = Facts(is_subsampled=True, sized_frames="every")


def detect(files: Files) -> bool:
    return has_export(files)


def root_of(file: Path) -> Path | None:
    return file.parent if exports_in(Files(file.parent), file.name) else None


def scan(files: Files, file: str | None = None, video: str | None = None) -> Iterator[Job]:
    exports = (exports_in(files, file) or [export_at(files, file, file)]) if file else find_exports(files)
    metas: dict[Export, Meta] = {}
    for export in exports:
        try:
            metas[export] = read_meta(files, export.path)
        except UnreadableFile as error:
            if len(exports) == 1:
                raise
            files.report_unreadable(error)
    plans = {export: [_plan(files, export, meta, task) for task in meta.tasks] for export, meta in metas.items()}
    pairs = [(export, plan) for export, own in plans.items() for plan in own]
    _find_clips(files, pairs, video)
    _name_videos([(export, plan) for export, plan in pairs if plan.is_video])
    for export, meta in metas.items():
        yield Job(None, partial(read_export, export=export, meta=meta, plans=plans[export]))


def _plan(files: Files, export: Export, meta: Meta, task: Task) -> Plan:
    is_video = task.is_of_video or not meta.lists_images
    of_subset = split_named(task.subset) or ("val" if _HELD_OUT.fullmatch(task.subset) else None)
    of_place = strictest(map(plain_split, (files.root_name, *_without_suffixes(export.path).split("/"))))
    lists = () if task.subset == DEFAULT_SUBSET else (task.subset,)
    return Plan(task, is_video, of_subset or of_place, lists, frame_pictures(files, export, task) if is_video else [])


def _find_clips(files: Files, pairs: list[tuple[Export, Plan]], video: str | None) -> None:
    """Give a clip to each task of a video that CVAT exported without pictures, or to all if the user names one."""
    needy = [
        (export, plan)
        for export, plan in pairs
        if plan.task.is_of_video and (video or not any(map(is_exported, plan.pictures)))
    ]
    tasks, wanted = Counter(export for export, _ in pairs), []
    for export, plan in needy:
        stems = (export.name,) * (tasks[export] == 1) + (plan.task.name, PurePosixPath(plan.task.name).stem)
        wanted.append(Wanted(export.folder, plan.task.source, stems, plan.task.start))
    for (_, plan), clip in zip(needy, match_clips(files, wanted, video), strict=True):
        plan.clip = clip


def _without_suffixes(path: str) -> str:
    """Return `test/street` for `test/street.zip/annotations.xml`."""
    return re.sub(r"(?i)(/annotations)?\.(xml|zip)", "", path)


def _name_videos(pairs: list[tuple[Export, Plan]]) -> None:
    """Name each video after its clip, and add the export's path and the task's id only where names would clash."""
    choices: list[tuple[str, ...]] = []
    for export, plan in pairs:
        task, place = plan.task, _without_suffixes(export.path)
        name = plan.clip.stem if plan.clip else PurePosixPath(task.source).stem or task.name or export.name
        choices.append((name, join(place, name) if place != name else name, f"{export.path}/{name}-{task.id}"))
    for (_, plan), name in zip(pairs, first_unique(choices), strict=True):
        plan.name = name
