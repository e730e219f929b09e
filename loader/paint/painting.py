"""The steps that turn frames and windows into images, boxes and masks. They know windows, and no recipe."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from _framedex import Frames, Painter
from indexer import FramedexError
from loader.arguments import check_flag
from loader.batches import Batch, channels_first
from loader.choose.catalog import Catalog
from loader.paint.masks import Masks
from loader.place.windows import Windows, corners_of
from loader.record import NONE, Record


@dataclass(kw_only=True)
class Images:
    """Paints the windows as `<role>_images`, uint8 (n, windows, 3, H, W). Whatever a window leaves free is black.

    Attributes:
        exact: Without it, a JPEG that all its windows shrink by half or more is decoded at reduced scale.
        padding: Add `<role>_padding`, bool (n, windows, H, W), which is true wherever the output shows no frame.
        sizes: Add `<role>_sizes`, (n, windows, 2): each window's own height and width.
        masks: Add `<role>_masks`, uint8 (n, windows, H, W): 1 on the track's object, and 0 elsewhere.
        pad_to: A fixed H and W. Without it, they are the largest window's, rounded up to a `multiple`.
    """

    exact: bool = True
    padding: bool = False
    sizes: bool = False
    masks: bool = False
    pad_to: tuple[int, int] | None = None
    multiple: int = 1

    def __post_init__(self) -> None:
        check_flag(exact=self.exact, padding=self.padding, sizes=self.sizes, masks=self.masks)

    def prepare(self, catalog: Catalog) -> None:
        if self.masks:
            self._masks = Masks(catalog)

    def files(self, record: Record) -> Iterator[tuple[int, int, str]]:
        if self.masks:
            yield from self._masks.files(record, ~np.isnan(record.boxes[..., 0]))

    def __call__(self, record: Record) -> Batch:
        painter, roles = Painter(record.frames, record.windows), record.windows_by_role
        shapes = {role: (len(record), own.stop - own.start, *self._size(record, own)) for role, own in roles.items()}

        def layers(name: str, dtype: type, *channels: int) -> Batch:
            return {f"{role}_{name}": record.empty((*shape, *channels), dtype) for role, shape in shapes.items()}

        images = layers("images", np.uint8, 3)
        painter.images([*images.values()], bool(self.exact))
        result = {key: channels_first(pixels) for key, pixels in images.items()}
        if self.padding:
            result |= (padding := layers("padding", np.bool_))
            painter.padding([*padding.values()])
        if self.masks:
            result |= (masks := layers("masks", np.uint8))
            tracks = np.where(np.isnan(record.boxes[..., 0]), NONE, record.track)[:, record.windows.shown, None]
            self._masks.paint(record, tracks, [*masks.values()], may_lack=tracks == NONE)
        return result | (_split(record, "sizes", record.windows.sizes.astype(np.int64)) if self.sizes else {})

    def _size(self, record: Record, own: slice) -> tuple[int, int]:
        sizes = record.windows.sizes[:, own]
        if self.pad_to is None:
            height, width = sizes.max(axis=(0, 1), initial=1).tolist()
            return height + -height % self.multiple, width + -width % self.multiple
        if (too_large := (sizes > self.pad_to).any(axis=2)).any():
            (height, width), row = sizes[too_large][0], record.rows[:, record.windows.shown[own]][too_large][0]
            raise FramedexError(
                f"{record.catalog.frames.path(int(row))}: the frame comes out {height} high and {width} wide, "
                f"which does not fit pad_to={self.pad_to}. Raise pad_to."
            )
        return self.pad_to


@dataclass(frozen=True)
class Boxes:
    """Moves the boxes through the windows, as `<role>_boxes`, float32 (n, windows, 4). No box is four zeros.

    If the sampler gave the extra `objects`, which are tracks (n, K, M) or -1, the boxes are theirs: (n, windows, M, 4).
    With `clip`, boxes are cut to the output.
    """

    clip: bool = False

    def __call__(self, record: Record) -> Batch:
        windows, boxes = record.windows, record.boxes
        if "objects" in record.extras:
            boxes = record.catalog.boxes(record.extras["objects"], record.frame[..., None])
        moved = windows.move(boxes[:, windows.shown])
        if self.clip:
            corner = corners_of(windows.sizes)[..., [2, 3, 2, 3]]
            moved = moved.clip(0, corner if moved.ndim == 3 else corner[:, :, None])
        return _split(record, "boxes", np.where(np.isnan(moved), 0, moved).astype(np.float32))


def dataset_and_category(record: Record) -> Batch:
    """Return the lists `dataset` and `category`, which name those of each sample's first frame."""
    catalog, track = record.catalog, record.track[:, 0]
    return {
        "dataset": [catalog.datasets[each] for each in catalog.sequences.dataset[record.sequence[:, 0]].tolist()],
        "category": catalog.tracks.category.take(pa.array(track, mask=track == NONE)).to_pylist(),
    }


def open_frames(catalog: Catalog, rows: np.ndarray) -> Frames:
    """Open the frames at `rows` (n, K) of the `frames` table. The result's `sizes` are heights and widths (n, K, 2)."""
    return Frames(rows, catalog.frames.files(rows).ravel().tolist(), catalog.frames.reader(rows))


def paint(frames: Frames, windows: Windows, out: np.ndarray, exact: bool = True) -> Any:
    """Paint `windows` of open `frames` into `out`, which is uint8 (n, V, H, W, 3), and return that."""
    Painter(frames, windows).images([out], bool(exact))
    return out


def _split(record: Record, name: str, values: np.ndarray) -> Batch:
    return {f"{role}_{name}": values[:, own].copy() for role, own in record.windows_by_role.items()}
