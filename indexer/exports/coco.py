"""An index's boxes as COCO JSON, with the `videos` and `tracks` of TAO and CocoVID."""

import json
import os
import shutil
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO

from indexer.addresses import is_address
from indexer.arguments import as_list
from indexer.building.freshness import require_current_labels
from indexer.errors import FramedexError
from indexer.exports.coco_records import Record, Records
from indexer.exports.coco_rows import Batch, Selection
from indexer.index import Index
from indexer.media.video_names import IN_VIDEO
from indexer.outputs import EXPORTED, replacing

_RECORDS_PER_WRITE = 1024


@dataclass
class CocoExport:
    """What was written. Each `file_name` starts from `image_root`."""

    image_root: Path
    videos: int = 0
    images: int = 0
    annotations: int = 0
    invalid_boxes: int = 0  # Left out.
    absent_boxes: int = 0  # Written with `iscrowd` and `ignore` 1.
    missing_images: int = 0  # Left out, unless they were asked for.
    zipped_images: int = 0
    unsized_images: int = 0
    video_frames: int = 0  # Their `file_name` is the video, and `frame_index` their number in it.

    def _count(self, batch: Batch) -> None:
        frames, valid = batch.frames, batch.boxes.filter("valid")
        self.videos += len(batch.sequences.filter("is_video"))
        self.images += len(frames)
        self.annotations += len(valid)
        self.invalid_boxes += len(batch.boxes) - len(valid)
        self.absent_boxes += len(valid.filter(present=False))
        self.zipped_images += frames["zip_offset"].count()
        self.video_frames += len(frames.filter(IN_VIDEO))
        self.unsized_images += frames["width"].null_count()


def export_coco(
    index: Index,
    out: str | Path,
    *,
    sql: str | None = None,
    datasets: Sequence[str] = (),
    splits: Sequence[str] = (),
    missing: bool = False,
    force: bool = False,
) -> CocoExport:
    """Write the boxes of `index` to the file `out`, whole or not at all.

    `sql` returns dataset and sequence, and may return track and frame. `splits` are splits or lists.
    `missing` also lists the frames that are not on disk. `force` overwrites a file that framedex did not write.
    """
    selection = Selection(index, sql, as_list(datasets), as_list(splits), missing)
    require_current_labels(index, selection.datasets)
    records = Records(index, selection.datasets)
    done = CocoExport(records.image_root)
    with replacing(Path(out), index, force) as file, ExitStack() as stack:
        # One pass fills all the lists. The largest goes straight into the file, and the others wait on disk.
        waiting = {
            name: _JsonList(stack.enter_context(TemporaryFile(dir=Path(file.name).parent)))
            for name in ("categories", "videos", "tracks", "images")
        }
        root = str(records.image_root)
        root = root if is_address(root) else os.path.relpath(root, Path(file.name).parent)
        info = {"description": EXPORTED, "image_root": root}
        file.write(f'{{"info":{json.dumps(info)},\n"licenses":[],\n"annotations":['.encode())
        annotations = _JsonList(file)
        waiting["categories"].extend({"id": id, "name": name} for name, id in records.categories.items())
        for batch in selection.batches():
            done._count(batch)
            waiting["videos"].extend(records.videos(batch))
            waiting["tracks"].extend(records.tracks(batch))
            waiting["images"].extend(records.images(batch))
            annotations.extend(records.annotations(batch))
        done.missing_images = selection.missing_frames
        if not done.images:
            remedy = "All are missing from the disk; --missing lists them anyway" if done.missing_images else "Widen it"
            raise FramedexError(f"{index.path}: the selection holds no frame, so nothing was written. {remedy}.")
        for name, section in waiting.items():
            file.write(f'],\n"{name}":['.encode())
            section.file.seek(0)
            shutil.copyfileobj(section.file, file)
        file.write(b"]}\n")
    return done


class _JsonList:
    """The inside of a JSON list. Keys whose value is None are left out."""

    def __init__(self, file: IO[bytes]) -> None:
        self.file, self._separator = file, ""

    def extend(self, records: Iterable[Record]) -> None:
        known = ({key: value for key, value in record.items() if value is not None} for record in records)
        while some := list(islice(known, _RECORDS_PER_WRITE)):
            text = json.dumps(some, separators=(",", ":"), allow_nan=False)[1:-1]
            self.file.write((self._separator + text).encode())
            self._separator = ",\n"
