"""Finding the user's own video file for an annotation tool's export, since no export holds it."""

import os
from collections.abc import Sequence
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from indexer.errors import FramedexError, UnreadableFile
from indexer.files import Files, join
from indexer.parsing.videos import video_frames, video_names
from indexer.records import Frames

_CLIP_FOLDERS = ("videos", "video", "clips")
_FRAMES_LOST_AT_END = 2  # Decoders disagree on a file's last frames.


class Wanted(NamedTuple):
    """Labels that need a clip.

    `folder` holds their export. `source` is the file that the export names, if any, and `stems` are further names that
    the clip may have. `start` is the first labelled frame, which tells apart the jobs of one video.
    """

    folder: str
    source: str
    stems: tuple[str, ...]
    start: int


class Clip(NamedTuple):
    """A video file, relative to the root or else absolute. It `is_named` unless it was merely the only one."""

    path: str
    is_named: bool

    @property
    def stem(self) -> str:
        return PurePosixPath(self.path).stem


def match_clips(files: Files, wanted: Sequence[Wanted], stated: str | None) -> list[Clip | None]:
    """Return each one's clip: the file that it names, else one of the same stem, else the only one left.

    `stated` is the user's option `video`: the clip itself, or the folder to look in.
    """
    if stated is not None and not wanted:
        raise FramedexError(f"{files.root}: these labels are not for a video's frames. Leave out the option video.")
    given = None if stated is None else _stated_clips(files, stated)
    if stated is not None and given and not (files.root / Path(stated).expanduser()).is_dir():
        if not _are_of_one_video(wanted):
            count = f"these exports are of {len(wanted)} videos"
            raise FramedexError(f"{files.root}: {count}. Give the option video a folder, or give a single export.")
        return [Clip(given[0], True) for _ in wanted]
    near = {folder: given or _clips_near(files, folder) for folder in dict.fromkeys(each.folder for each in wanted)}
    nearby = [near[each.folder] for each in wanted]
    clips = [_by_name(each, paths) for each, paths in zip(wanted, nearby, strict=True)]
    taken, rivals = {clip.path for clip in clips if clip}, dict[str, list[int]]()
    for at, paths in enumerate(nearby):
        left = [path for path in paths if path not in taken and not _has_own_export(files, path)]
        left = [path for path in left if path.rpartition("/")[0] == wanted[at].folder] or left
        if clips[at] is None and len(left) == 1:
            rivals.setdefault(left[0], []).append(at)
    for path, places in rivals.items():
        for at in places if _are_of_one_video([wanted[at] for at in places]) else ():
            clips[at] = Clip(path, False)
    return clips


def clip_frames(files: Files, clip: Clip, labelled: int) -> Frames:
    """Return all the frames of a clip whose labels are for `labelled` frames. One that is too short is refused."""
    frames = video_frames(files.whole_file_system() if clip.path[0] == "/" else files, clip.path.lstrip("/"))
    count = max(len(frames), labelled)
    if count > len(frames) + _FRAMES_LOST_AT_END:
        cause = f"it has {len(frames):,} frames, but the labels are for {labelled:,}, so they would not fit"
        raise UnreadableFile(clip.path, "count_mismatch", f"{cause}; give the labelled clip as the option video")
    return Frames([clip.path] * count, [at < len(frames) for at in range(count)], size=frames.size)


def report_no_clip(files: Files, path: str, source: str = "") -> None:
    remedy = f"put {source or 'the clip'} beside the export's zip or in its folder, or give it as the option video"
    files.report("missing_file", f"no clip or pictures were found for it; {remedy}", path, severity="warning")


def _stated_clips(files: Files, stated: str) -> list[str]:
    path, outside = Path(os.path.normpath(files.root / Path(stated).expanduser())), files.whole_file_system()
    if not outside.has(str(path).lstrip("/")):
        raise FramedexError(f"{path}: there is no such file. Give the option video relative to {files.root}.")
    found = [path / name for name in video_names(outside, str(path).lstrip("/"))] if path.is_dir() else [path]
    if not found:
        raise FramedexError(f"{path}: the folder holds no video file. Give the option video the clip or its folder.")
    return [str(each.relative_to(files.root) if each.is_relative_to(files.root) else each) for each in found]


def _clips_near(files: Files, folder: str) -> list[str]:
    """Return the clips in the folder, in those above it, and in a `videos` inside any of them, the nearest first."""
    above = ["/".join(each.parts) for each in (PurePosixPath(folder), *PurePosixPath(folder).parents)]
    folders = [
        join(each, name)
        for each in above
        for name in ("", *(name for name, is_folder in files.listing(each).items() if is_folder))
        if name.lower() in ("", *_CLIP_FOLDERS)
    ]
    return [join(each, name) for each in dict.fromkeys(folders) for name in video_names(files, each)]


def _by_name(wanted: Wanted, paths: list[str]) -> Clip | None:
    source = PurePosixPath(wanted.source)
    for name in filter(None, (source.name, source.stem, *wanted.stems)):
        for path in paths:
            if name.casefold() in (PurePosixPath(path).name.casefold(), PurePosixPath(path).stem.casefold()):
                return Clip(path, True)
    return None


def _has_own_export(files: Files, clip: str) -> bool:
    """Return whether an export beside the clip has its name, even one that is not being read."""
    folder, stem = clip.rpartition("/")[0], PurePosixPath(clip).stem
    return not clip.startswith("/") and any(f"{stem}.{suffix}" in files.listing(folder) for suffix in ("xml", "zip"))


def _are_of_one_video(wanted: Sequence[Wanted]) -> bool:
    return len({each.source for each in wanted}) <= 1 and len({each.start for each in wanted}) == len(wanted)
