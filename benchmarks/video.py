"""What video files cost, against the same frames as JPEGs."""

import shutil
from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np

import indexer
import loader
from benchmarks.data import FRAME_SIZE, Workspace, swept_boxes
from benchmarks.measure import Figure, in_decodes
from benchmarks.recipes import sample_cost
from indexer.files import Files
from indexer.media.video import read_frames
from indexer.media.video_file import pyav
from indexer.packing.video_frames import DEFAULT_QUALITY
from indexer.parsing.videos import video_frames

_CLIPS, _LENGTH = 3, 300


def video(workspace: Workspace) -> Iterator[Figure]:
    """H.264 as x264 writes it by default, with B-frames and up to 250 frames from one key frame to the next."""
    (clips, folders), unit, pairs = _datasets(workspace), workspace.frames, loader.recipes.ostrack()
    listing = in_decodes(unit, lambda: len(video_frames(Files(clips), "0.mp4")))
    yield Figure("indexing a video file", listing, "decodes per frame")
    loose = _fresh_index(clips)
    in_order = in_decodes(unit, lambda: sum(1 for _ in loader.sequences(loose)[0]))
    yield Figure("reading it in order", in_order, "decodes per frame")
    yield Figure("ostrack, from video files", sample_cost(unit, loose, pairs, samples=16), "decodes per sample")
    packed = indexer.pack(loose, workers=1)
    for name, index in (("packed video", packed), ("packed JPEGs", indexer.pack(_fresh_index(folders), workers=1))):
        yield Figure(f"ostrack, from {name}", sample_cost(unit, index, pairs), "decodes per sample")
    videos = sum(each.stat().st_size for each in clips.glob("*.mp4"))
    yield Figure(
        "the pack over its videos", packed.table("packed").collect()["length"].sum() / videos, "times the size"
    )


def _fresh_index(root: Path) -> indexer.Index:
    shutil.rmtree(path := root.with_suffix(".index"), ignore_errors=True)
    return indexer.build(path, f"folder:{root}", workers=1)


def _datasets(workspace: Workspace) -> tuple[Path, Path]:
    """Two roots with the same boxes: one of video files, and one of their frames, saved by OpenCV."""
    clips, folders = workspace.folder / "clips", workspace.folder / "clips-as-jpegs"
    if clips.exists():
        return clips, folders
    _encode(workspace.frames, clips / "0.mp4")
    (folders / "0").mkdir(parents=True)
    for number in range(_LENGTH):
        pixels = read_frames(str(clips / "0.mp4"), [number])[number][..., ::-1]
        cv2.imwrite(str(folders / f"0/{number:04d}.jpg"), pixels, [cv2.IMWRITE_JPEG_QUALITY, DEFAULT_QUALITY])
    for clip in range(_CLIPS):
        if clip:
            (clips / f"{clip}.mp4").symlink_to("0.mp4")
            (folders / str(clip)).symlink_to("0")
        for root in (clips, folders):
            np.savetxt(root / f"{clip}.txt", swept_boxes(_LENGTH, np.random.default_rng(clip)), "%d", ",")
    return clips, folders


def _encode(pictures: list[Path], path: Path) -> None:
    """Play the pictures forwards and backwards, so that there is no cut."""
    av, played = pyav(), pictures + pictures[-2:0:-1]
    path.parent.mkdir(parents=True)
    with av.open(str(path), "w") as container:
        stream = container.add_stream("libx264", rate=30)
        stream.width, stream.height = FRAME_SIZE
        for number in range(_LENGTH):
            pixels = cv2.imread(str(played[number % len(played)]))
            container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, format="bgr24")))
        container.mux(stream.encode())
