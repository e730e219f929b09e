"""Clips without a box file: they may have no labels, or labels of a kind that this format does not read."""

import re
from collections.abc import Mapping

from indexer.files import Files, join
from indexer.parsing.frame_names import stem_of
from indexer.parsing.frames import image_names
from indexer.readers.folder.layout import Video
from indexer.readers.folder.splits import is_split_list

Found = Mapping[str, list[Video]]  # Each folder that was visited, with its videos.

_LABEL_SUFFIXES = (
    *(".txt", ".csv", ".tsv", ".xlsx", ".parquet", ".json", ".jsonl", ".ndjson", ".xml", ".yaml", ".yml"),
    *(".zip", ".mat", ".npy", ".npz", ".pkl"),
)
_NO_LABELS = re.compile(r"(readme|licen[cs]e|notes?|credits|sources?)\b", re.IGNORECASE)


def are_plain_clips(files: Files, folders: Found) -> bool:
    """Return whether these folders hold clips, at most a preview for each, and nothing that may be their labels."""
    images = sum(len(image_names(files, folder)) for folder in folders)
    clips = sum(map(len, folders.values()))
    return clips >= max(images, 1) and not _unread_labels(files, folders)


def keep_and_report(files: Files, folders: Found, videos: list[Video]) -> list[Video]:
    """Return the videos to read, and report each clip whose lack of boxes may be a mistake.

    Among folders of labelled images, a clip without boxes is their source or a demo, and is left out.
    """
    labelled, bare = [video for video in videos if video.boxes], [video for video in videos if not video.boxes]
    keeps_bare = not labelled or any(video.is_clip for video in labelled)
    for video in bare if labelled else ():
        result = "has no boxes" if keeps_bare else "is left out"
        message = f"it has no box file and {result}; add {stem_of(video.footage)}.txt, with four numbers on each line"
        files.report("missing_file", message, video.footage, severity="warning")
    if bare and not labelled and (unread := _unread_labels(files, folders)):
        others = f" and {len(unread) - 1:,} more files" if unread[1:] else ""
        cause = f"the clips have no boxes, as the format folder does not read {unread[0]}{others}"
        remedy = "if those are labels, name their format, or write four numbers on each frame's line"
        files.report("unread_labels", f"{cause}; {remedy}", unread[0], severity="warning")
    return videos if keeps_bare else labelled


def _unread_labels(files: Files, folders: Found) -> list[str]:
    box_files = {video.boxes for videos in folders.values() for video in videos}
    paths = (join(folder, name) for folder in folders for name in files.names(folder, _LABEL_SUFFIXES))
    return [path for path in paths if not (path in box_files or is_split_list(path) or _NO_LABELS.match(stem_of(path)))]
