"""YouTube-VOS: `<split>/JPEGImages/<video>/`, with masks in `Annotations/` and categories in `meta.json`."""

import re
from collections.abc import Iterator
from functools import partial

from indexer.errors import FramedexError, UnreadableFile
from indexer.facts import Facts
from indexer.files import Files, join
from indexer.jobs import Job
from indexer.parsing.documents import read_json, text
from indexer.parsing.frames import NumberedImages
from indexer.parsing.lists import report_absent
from indexer.parsing.masks import NumberedMasks
from indexer.parsing.split_names import in_split_order, plain_split, root_split
from indexer.readers.footage_names import by_published_name
from indexer.records import Sequence

FACTS = Facts(has_split_lists=True, footage_name=by_published_name("youtube-vos"))

_YEARS = ("2018", "2019")
_VIDEO = re.compile(r"[0-9a-f]{10}")


def detect(files: Files) -> bool:
    return any(_split_folders(files, release) for release in ("", *_YEARS))


def scan(files: Files) -> Iterator[Job]:
    for folder in _split_folders(files, _release(files)):
        own = folder.rpartition("/")[2] or files.root.name
        split = root_split(own)
        names = sorted({*files.folders(join(folder, "JPEGImages")), *files.folders(join(folder, "Annotations"))})
        categories = _categories(files, join(folder, "meta.json"))
        report_absent(files, join(folder, "meta.json"), categories, set(names))
        for name in names:
            read = partial(_read, name=name, folder=folder, split=split, categories=categories.get(name, {}))
            yield Job(name, read, split, (own,) if split else ())


def _release(files: Files) -> str:
    """Return the folder that holds the splits. The releases label the same videos differently, so they never mix."""
    years = [] if _split_folders(files, "") else [year for year in _YEARS if _split_folders(files, year)]
    if len(years) > 1:
        sources = " or ".join(f"youtube-vos-{year}=youtube-vos:{files.root / year}" for year in years)
        raise FramedexError(f"{files.root}: it holds two releases of the same videos. Give {sources}")
    return years[0] if years else ""


def _split_folders(files: Files, release: str) -> list[str]:
    names = in_split_order(filter(plain_split, files.folders(release)))
    # A folder such as `valid_all_frames` holds the videos of `valid` again, at a higher frame rate and without masks.
    folders = [join(release, name) for name in names if not name.endswith("_all_frames")]
    return [folder for folder in folders if _holds_videos(files, folder)] or (
        [release] if _holds_videos(files, release) else []
    )


def _holds_videos(files: Files, folder: str) -> bool:
    entries = files.sample(join(folder, "JPEGImages")) or files.sample(join(folder, "Annotations"))
    return any(map(_VIDEO.fullmatch, entries)) or (bool(entries) and files.has(join(folder, "meta.json")))


def _categories(files: Files, path: str) -> dict[str, dict[int, str]]:
    """Return each listed video's categories by object id. Nothing else in the file is as reliable as the masks."""
    if not files.has(path):
        files.report("missing_file", "it is missing, so objects have no category; restore it", path, severity="warning")
        return {}
    try:
        return {
            text(name): {
                int(key): text(entry["category"]) for key, entry in video["objects"].items() if entry.get("category")
            }
            for name, video in read_json(files, path)["videos"].items()
        }
    except UnreadableFile as error:
        files.report_unreadable(error)
    except (AttributeError, KeyError, TypeError, ValueError):
        message = 'it lacks the form {"videos": {name: {"objects": {id: {"category": ...}}}}}; fetch it again'
        files.report("damaged_file", message, path)
    return {}


def _read(files: Files, name: str, folder: str, split: str | None, categories: dict[int, str]) -> Sequence:
    images = NumberedImages(files, join(folder, "JPEGImages", name), "%05d.jpg")
    masks = NumberedMasks(files, join(folder, "Annotations", name))
    frames = images.frames(sorted({*images.numbers, *masks.numbers}))
    if split == "train":
        masks.report_gaps(frames)
    return Sequence(name, frames, masks.tracks(frames, categories))
