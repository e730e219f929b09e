"""The neighbour table, by exact search: Annoy spends longer, since near items crowd into few tracks."""

from collections.abc import Iterator

import numpy as np
import polars as pl

from indexer.errors import FramedexError
from indexer.index import Index
from indexer.mining.store import TRACK

TRACKS_PER_GROUP = 256

_SCORES_AT_ONCE = 2**25


def check_device(device: str) -> None:
    if device != "cpu":
        import torch

        try:
            torch.zeros(1, device=device).cpu()
        except (RuntimeError, AssertionError, ImportError) as error:
            cause = str(error).splitlines()[0]
            raise FramedexError(f"The device {device!r} cannot be used ({cause}). Choose another, or cpu.") from None


def track_numbers(items: pl.DataFrame) -> np.ndarray:
    """Return each item's track, counted from 0."""
    return items.select(pl.struct(TRACK).rle_id()).to_series().to_numpy().astype(np.int64)


class Group:
    """The items of one dataset's split, in layers: layer j holds the j-th item of each track that has one.

    Long tracks come first, so each track's nearest item is a minimum over slices.
    """

    def __init__(self, members: np.ndarray, tracks: np.ndarray, embeddings: np.ndarray) -> None:
        names, firsts, lengths = np.unique(tracks[members], return_index=True, return_counts=True)
        order = np.argsort(-lengths, kind="stable")
        self.tracks, self.first_items, self.lengths = names[order], members[firsts[order]], lengths[order]
        self.width = min(len(names), TRACKS_PER_GROUP)
        sizes = np.searchsorted(-self.lengths, -np.arange(self.lengths[0]))
        self.layers = list(zip((np.cumsum(sizes) - sizes).tolist(), sizes.tolist(), strict=True))
        vectors = np.asarray(embeddings[np.concatenate([self.first_items[:size] + j for j, size in enumerate(sizes)])])
        self.centre = vectors.mean(axis=0)  # Far from the origin, float32 would lose the differences.
        vectors -= self.centre
        self.keys = np.column_stack([vectors, np.einsum("nd,nd->n", vectors, vectors)])

    def nearest(self, embeddings: np.ndarray, tracks: np.ndarray) -> np.ndarray:
        """Return the nearest item of each of the nearest other tracks.

        For Q items, the result is (Q, width), unordered and padded with -1.
        """
        # A score is the squared distance, less the query's squared length.
        queries = np.column_stack([-2 * (embeddings - self.centre), np.ones(len(embeddings), np.float32)])
        chosen, layers = self._search(queries, tracks)
        return np.where(self.tracks[chosen] == tracks[:, None], -1, self.first_items[chosen] + layers)

    def _search(self, queries: np.ndarray, tracks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        scores = queries @ self.keys.T
        best = scores[:, : len(self.tracks)].copy()
        for start, size in self.layers[1:]:
            np.minimum(best[:, :size], scores[:, start : start + size], out=best[:, :size])
        best[self.tracks == tracks[:, None]] = np.inf
        chosen = np.argpartition(best, self.width - 1, axis=1)[:, : self.width]
        least, layers = np.take_along_axis(best, chosen, axis=1), np.zeros_like(chosen)
        for layer, (start, size) in enumerate(self.layers[1:], 1):
            found = np.take_along_axis(scores, start + np.minimum(chosen, size - 1), axis=1)
            layers[(found == least) & (chosen < size)] = layer
        return chosen, layers


class DeviceGroup(Group):
    """The same search in torch."""

    def __init__(self, members: np.ndarray, tracks: np.ndarray, embeddings: np.ndarray, device: str) -> None:
        import torch

        super().__init__(members, tracks, embeddings)
        self._keys, self._tracks = (torch.as_tensor(each, device=device) for each in (self.keys, self.tracks))

    def _search(self, queries: np.ndarray, tracks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        from indexer.mining.precision import exact_products

        with exact_products(self._keys.device):
            scores = self._keys.new_tensor(queries) @ self._keys.T
        best = scores[:, : len(self.tracks)]
        layers = self._tracks.new_zeros(best.shape)
        for layer, (start, size) in enumerate(self.layers[1:], 1):
            found = scores[:, start : start + size]
            layers[:, :size].masked_fill_(found < best[:, :size], layer)
            best[:, :size].clamp_(max=found)
        best.masked_fill_(self._tracks == self._tracks.new_tensor(tracks)[:, None], np.inf)
        chosen = best.topk(self.width, largest=False, sorted=False).indices
        return chosen.cpu().numpy(), layers.gather(1, chosen).cpu().numpy()


def group_members(index: Index, items: pl.DataFrame) -> list[np.ndarray]:
    """Return the item numbers of each (dataset, split)."""
    splits = index.sequences.select("dataset", "sequence", "split")
    numbered = items.lazy().select("dataset", "sequence").with_row_index("item")
    joined = numbered.join(splits, on=["dataset", "sequence"], how="left", maintain_order="left")
    groups = joined.group_by("dataset", "split").agg("item").sort("dataset", "split").collect()
    return [members.to_numpy().astype(np.int64) for members in groups["item"]]


class Search:
    """Finds rows of the neighbour table, which is `width` wide."""

    def __init__(self, index: Index, items: pl.DataFrame, embeddings: np.ndarray, device: str) -> None:
        self._embeddings, self._tracks = np.asarray(embeddings), track_numbers(items)
        arguments = [(members, self._tracks, self._embeddings) for members in group_members(index, items)]
        self._groups = [Group(*each) if device == "cpu" else DeviceGroup(*each, device) for each in arguments]
        self.width = sum(group.width for group in self._groups)

    def batches(self, first: int) -> Iterator[slice]:
        count = len(self._tracks)
        size = int(np.clip(_SCORES_AT_ONCE // max(len(group.keys) for group in self._groups), 16, 256))
        return (slice(start, min(start + size, count)) for start in range(first, count, size))

    def rows(self, batch: slice) -> tuple[np.ndarray, np.ndarray]:
        """Return a batch's neighbours and distances, both (items of the batch, width)."""
        blocks = [self._block(group, batch) for group in self._groups]
        return np.hstack([found for found, _ in blocks]), np.hstack([distances for _, distances in blocks])

    def _block(self, group: Group, batch: slice) -> tuple[np.ndarray, np.ndarray]:
        queries = self._embeddings[batch]
        found = group.nearest(queries, self._tracks[batch])
        offsets = self._embeddings[found]
        offsets -= queries[:, None]
        distances = np.where(found < 0, np.inf, np.sqrt(np.einsum("qnd,qnd->qn", offsets, offsets)))
        order = np.lexsort((found, distances))
        return np.take_along_axis(found, order, axis=1), np.take_along_axis(distances, order, axis=1)
