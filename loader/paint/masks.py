"""Reading objects' masks, and taking them through the windows."""

from collections.abc import Iterator

import numpy as np

from _framedex import Painter
from indexer import UnreadableFile
from loader.choose.catalog import Catalog
from loader.choose.masked import mask_store
from loader.record import NONE, Record


class Masks:
    """The masks of the chosen data, for `Images` and `Objects`."""

    def __init__(self, catalog: Catalog) -> None:
        self._store = catalog.shared(mask_store)

    def files(self, record: Record, is_read: np.ndarray) -> Iterator[tuple[int, int, str]]:
        """Yield the sample, row and mask file of the frames that `is_read` (n, K) marks."""
        rows = record.rows[is_read]
        named = zip(is_read.nonzero()[0].tolist(), rows.tolist(), self._store.files(rows), strict=True)
        yield from dict.fromkeys((sample, row, path) for sample, row, path in named if path)

    def paint(self, record: Record, tracks: np.ndarray, out: list[np.ndarray], may_lack: np.ndarray) -> None:
        """Fill `out`, whose arrays are together uint8 (n, V * N, H, W), with the masks of N `tracks` in each window.

        `tracks` are (n, V, N), and -1 gives zeros. So does a track without a mask, where it `may_lack` one.
        """
        is_wanted = (tracks != NONE).reshape(len(record), -1).tolist()
        masks = (mask for at in np.ndindex(tracks.shape[:2]) for mask in self._read(record, at, tracks, may_lack))
        # Each track gets a copy of its window, and the painter asks for their masks in order.
        painter = Painter(record.frames, record.windows.repeated(tracks.shape[2]))
        painter.masks(out, lambda sample, window: next(masks) if is_wanted[sample][window] else None)

    def _read(
        self, record: Record, window: tuple[int, ...], tracks: np.ndarray, may_lack: np.ndarray
    ) -> Iterator[np.ndarray | None]:
        """Yield the masks of one window's tracks, at the size of its frame."""
        catalog, at = record.catalog, (window[0], record.windows.shown[window[1]])
        track, row = tracks[window][is_used := tracks[window] != NONE], int(record.rows[at])
        slots, ids = catalog.tracks.slot(track, record.frame[at]).tolist(), catalog.tracks.id[track].tolist()
        height, width = record.sizes[at].tolist()
        masks = self._store.masks(row, slots, ids, (width, height), record.read) if ids else ()
        for name, mask, is_optional in zip(ids, masks, may_lack[window][is_used].tolist(), strict=True):
            if mask is None and not is_optional:
                reason = f"object {name} has no mask here; add one"
                raise UnreadableFile(catalog.frames.path(row), "missing_file", reason)
            yield mask
