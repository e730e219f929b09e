"""Reading objects' masks, and taking them through the windows."""

from collections.abc import Iterator
from itertools import groupby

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
        is_wanted = tracks != NONE
        masks, is_asked = self._read(record, tracks, is_wanted, may_lack), is_wanted.reshape(len(record), -1).tolist()
        # Each track gets a copy of its window, and the painter asks for their masks in order.
        painter = Painter(record.frames, record.windows.repeated(tracks.shape[2]))
        painter.masks(out, lambda sample, window: next(masks) if is_asked[sample][window] else None)

    def _read(
        self, record: Record, tracks: np.ndarray, is_wanted: np.ndarray, may_lack: np.ndarray
    ) -> Iterator[np.ndarray | None]:
        """Yield the wanted masks at their frames' sizes. Those of one frame come from one reading of its file."""
        catalog, track, (sample, window, _) = record.catalog, tracks[is_wanted], is_wanted.nonzero()
        at = sample, record.windows.shown[window]
        of_frames = sample, record.rows[at], *record.sizes[at].T
        of_objects = catalog.tracks.slot(track, record.frame[at]), catalog.tracks.id[track], may_lack[is_wanted]
        entries = np.column_stack([*of_frames, *of_objects]).tolist()
        for (_, row, height, width), own in groupby(entries, lambda entry: entry[:4]):
            slots, ids, optional = zip(*(entry[4:] for entry in own), strict=True)
            masks = self._store.masks(row, slots, ids, (width, height), record.read)
            for name, mask, is_optional in zip(ids, masks, optional, strict=True):
                if mask is None and not is_optional:
                    reason = f"object {name} has no mask here; add one"
                    raise UnreadableFile(catalog.frames.path(row), "missing_file", reason)
                yield mask
