"""The official detection CSV files, with frames, if any, at `frames/<YouTube id>/<timestamp>.jpg`."""

from collections.abc import Iterator
from functools import partial
from itertools import islice

import numpy as np

from indexer.files import Files
from indexer.jobs import Job
from indexer.parsing.frames import NumberedImages
from indexer.parsing.numbers import report_lines
from indexer.parsing.split_names import HELD_OUT, split_named
from indexer.readers.youtube_bb.clips import object_id, to_pixels
from indexer.readers.youtube_bb.csv_rows import Clip, is_detection_csv, read_csv
from indexer.records import Frames, Sequence, Track

_FILES_PROBED = 20
_CLIPS_PER_JOB = 128


def detect(files: Files) -> bool:
    return any(_is_detection(files, name) for name in _candidates(files)[:_FILES_PROBED])


def scan(files: Files) -> Iterator[Job]:
    with_frames = frozenset(files.folders("frames"))
    seen: set[str] = set()
    # Validation comes first, so that a clip that is in two files is never trained on.
    for path in sorted(_candidates(files), key=lambda name: split_named(name) not in HELD_OUT):
        if not _is_detection(files, path):
            continue
        clips, rows = read_csv(files, path)
        if repeated := [clip.name for clip in clips if clip.name in seen]:
            message = f"{len(repeated):,} clips, such as {repeated[0]}, are in another file too and are left out here"
            files.report("duplicate_sequence", f"{message}; remove one of the files", path)
        each = zip(clips, np.split(rows, np.flatnonzero(np.diff(rows["clip"])) + 1), strict=False)
        fresh, split = ((clip, own) for clip, own in each if clip.name not in seen), split_named(path)
        while batch := list(islice(fresh, _CLIPS_PER_JOB)):
            on_disk = {clip.video for clip, _ in batch} & with_frames
            read = partial(_read, path=path, clips=batch, with_frames=on_disk)
            yield Job(None, read, split, (split,) if split else ())
        seen.update(clip.name for clip in clips)


def _candidates(files: Files) -> list[str]:
    """Return the CSV files, without any archive that has been unpacked beside itself."""
    plain = files.names("", ".csv")
    return plain + [name for name in files.names("", ".csv.gz") if name[: -len(".gz")] not in plain]


def _is_detection(files: Files, name: str) -> bool:
    return name.startswith("yt_bb_detection") or is_detection_csv(files, name)


def _read(files: Files, path: str, clips: list[tuple[Clip, np.ndarray]], with_frames: set[str]) -> list[Sequence]:
    sequences = []
    for clip, rows in clips:
        files.sequence = clip.name
        rows = _without_repeats(files, path, rows)
        folder, times = f"frames/{clip.video}", rows["time"].tolist()
        if clip.video in with_frames:
            frames = NumberedImages(files, folder, "%d.jpg").frames(times)
        else:
            frames = Frames([f"{folder}/{time}.jpg" for time in times], False, times)
        track = Track(to_pixels(files, rows["box"], frames, path), id=object_id(clip.name), absent=~rows["present"])
        sequences.append(Sequence(clip.name, frames, [track], category=clip.category))
    return sequences


def _without_repeats(files: Files, path: str, rows: np.ndarray) -> np.ndarray:
    repeats = np.flatnonzero(rows["time"][1:] == rows["time"][:-1]) + 1
    if not len(repeats):
        return rows
    bad = [(line, str(time)) for time, line in rows[repeats][["time", "line"]].tolist()]
    report_lines(files, path, bad, "a timestamp that the clip does not have yet")
    return np.delete(rows, repeats)
