"""Reading a box's mask, whether that lies in a PNG file or in the index."""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate

import numpy as np
import polars as pl

from indexer.errors import UnreadableFile
from indexer.index import Index
from indexer.media.frame_store import FrameStore
from indexer.media.rle import Rle
from indexer.parsing.geometry import decode_16_bit
from indexer.parsing.masks import decode_mask, object_pixels
from indexer.readers import facts_of
from indexer.store.mapped import MappedTable
from indexer.store.writer import array_path

Read = Callable[[int, str], tuple[bytes, str]]


class MaskStore:
    """The masks of the same datasets as `frames`, numbered in the same way. It is safe in any thread or fork."""

    def __init__(self, index: Index, datasets: list[str], frames: FrameStore) -> None:
        self._frames = frames
        self._paths = [array_path(index.generation, "masks", name) for name in datasets]
        self._encoded = [MappedTable([path]) for path in self._paths]
        counts = (len(MappedTable([array_path(index.generation, "slots", name)])) for name in datasets)
        self._slot_starts = list(accumulate(counts, initial=0))
        self._decoders = [id_decoder(index, name) for name in datasets]
        self._has_masks = {
            name: len(encoded) > 0 or _has_mask_files(index, name)
            for name, encoded in zip(datasets, self._encoded, strict=True)
        }

    def has_masks(self, dataset: str) -> bool:
        """Return whether any box of the dataset has a mask."""
        return self._has_masks[dataset]

    def encoded_slots(self) -> np.ndarray:
        """Return the slots whose masks lie in the index, and not in a file."""
        slots = [np.empty(0, np.int64)]
        for table, start in zip(self._encoded, self._slot_starts, strict=False):
            if len(table):
                slots.append(table.take("slot", np.arange(len(table))).to_numpy().astype(np.int64) + start)
        return np.concatenate(slots)

    def files(self, frame_rows: np.ndarray) -> list[str | None]:
        """Return the file that each frame's masks are read from, or None where they lie in the index."""
        return self._frames.table.take("mask_path", frame_rows).to_pylist()

    def masks(
        self,
        frame_row: int,
        slots: Sequence[int],
        track_ids: Sequence[int],
        size: tuple[int, int],
        read: Read | None = None,
    ) -> Iterator[np.ndarray | None]:
        """Yield the masks of one frame's boxes, each as uint8 (height, width) of 0 and 1, or None if it has none.

        The frame's mask file is decoded once. `size` is the frame's width and height. `read` takes the place of
        `FrameStore.file`.
        """
        image_path, mask_path = self._frames.table.values(frame_row, "path", "mask_path")
        ids = None
        for slot, track_id in zip(slots, track_ids, strict=True):
            dataset = bisect_right(self._slot_starts, slot) - 1
            if mask_path and ids is None:
                ids = self._decoders[dataset](*(read or self._frames.file)(frame_row, mask_path))
            mask = self._from_index(dataset, slot) if ids is None else object_pixels(ids, track_id).view(np.uint8)
            if mask is not None and mask.shape[::-1] != tuple(size):
                path = self._frames.absolute(frame_row, mask_path or image_path)
                reason = f"the mask is {mask.shape[1]} x {mask.shape[0]} and its frame {size[0]} x {size[1]}"
                raise UnreadableFile(path, "size_mismatch", f"{reason}; bring them to one size")
            yield mask

    def _from_index(self, dataset: int, slot: int) -> np.ndarray | None:
        table, own_slot = self._encoded[dataset], slot - self._slot_starts[dataset]
        row = bisect_left(range(len(table)), [own_slot], key=lambda row: table.values(row, "slot"))
        if row == len(table) or table.values(row, "slot") != [own_slot]:
            return None
        try:
            return Rle(*table.values(row, *Rle._fields)).pixels()
        except ValueError as error:
            reason = f"a mask is damaged ({error}); build the dataset again"
            raise UnreadableFile(str(self._paths[dataset]), "damaged_file", reason) from None


def id_decoder(index: Index, dataset: str) -> Callable[[bytes, str], np.ndarray]:
    """Return the function that decodes one of the dataset's mask files, given its bytes and path, to pixel ids."""
    return decode_16_bit if facts_of(index.manifest[dataset].format).has_16_bit_masks else decode_mask


def _has_mask_files(index: Index, dataset: str) -> bool:
    return index.table("frames", dataset).select(pl.col("mask_path").is_not_null().any()).collect().item()
