"""Which splits a user's videos are in, by the names of their folders and by lists such as `train.txt`."""

from collections import defaultdict
from collections.abc import Collection

from indexer.files import Files
from indexer.parsing.frame_names import stem_of
from indexer.parsing.lists import match_names, report_absent
from indexer.parsing.split_names import HELD_OUT, are_splits, plain_split, root_split, split_named
from indexer.parsing.text import read_names
from indexer.readers.folder.layout import Video


def is_split_list(path: str) -> bool:
    return "/" not in path and path.lower().endswith(".txt") and plain_split(stem_of(path)) is not None


def split_lists(files: Files, videos: list[Video], names: list[str]) -> dict[str, set[str]]:
    """Return the places of the videos that the lists in the root put in each split."""
    places = {
        alias: video.place
        for name, video in zip(names, videos, strict=True)
        for alias in (name, video.place, *([video.footage, video.footage.rpartition("/")[2]] if video.is_clip else ()))
    }
    box_files, listed = {video.boxes for video in videos}, defaultdict[str, set[str]](set)
    for path in files.names("", ".txt"):
        if "" not in places and is_split_list(path) and path not in box_files:
            matched, absent = match_names(read_names(files, path), places, path)
            report_absent(files, path, absent, places)
            listed[str(plain_split(stem_of(path)))].update(places[alias] for alias in matched)
    return listed


def splits_by_place(files: Files, places: Collection[str]) -> dict[str, list[str]]:
    """Return the splits that the folders around each video name, or else its own name, or else the root's."""
    groups, leaves = defaultdict(set), defaultdict(set)
    for place in places:
        *parents, leaf = place.split("/")
        leaves[*parents].add(leaf)
        for depth, name in enumerate(parents):
            groups[*parents[:depth]].add(name)
    split_levels = {folder for folder, names in groups.items() if are_splits(names)}
    videos_are_splits = {folder for folder, names in leaves.items() if _are_splits(names | groups.get(folder, set()))}

    found = {}
    for place in places:
        *parents, leaf = place.split("/")
        splits = list[str | None]()
        for depth, name in enumerate(parents):
            meaning = plain_split if any(splits) else split_named  # Inside a split, `test_tube` is a class.
            splits.append(meaning(name) if tuple(parents[:depth]) in split_levels else None)
        if not place:
            splits = [plain_split(files.root_name) if _are_splits([files.root_name]) else None]
        elif not any(splits):
            splits = [plain_split(leaf) if tuple(parents) in videos_are_splits else None]
            if splits[0] not in HELD_OUT:  # In the root `test`, a video called `train` shows a train.
                splits = [root_split(files.root_name) or splits[0]]
        found[place] = list(filter(None, splits))
    return found


def _are_splits(names: Collection[str]) -> bool:
    """Return whether the names of videos stand for splits. `test1` and `test2`, or `train` and `bus`, do not."""
    splits = list(map(plain_split, names))
    return len(set(filter(None, splits))) > 1 or (all(splits) and not any(map(str.isdigit, "".join(names))))
