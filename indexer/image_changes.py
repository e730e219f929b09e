"""Finding the image files that changed since they were packed, mined or paired, and retiring what was made of them."""

import logging
from contextlib import suppress
from functools import partial

from indexer.matching.record import read_duplicates, renewed, write_duplicates
from indexer.media.video_names import file_of
from indexer.mining.record import note_changes, read_record, read_stamps, write_stamps
from indexer.originals import STAMPS, find_changes
from indexer.packing.publishing import publish_entries
from indexer.packing.reading import lookup_path, shard_folder
from indexer.packing.shards import read_listings
from indexer.pool import Pool
from indexer.store.checksums import DamagedIndex
from indexer.store.generations import Draft
from indexer.tables import Tables

_log = logging.getLogger("framedex")


class ImageChanges:
    """The image files of a dataset that are not what its pack, its mining or its duplicates were made from."""

    def __init__(self, index: Tables, dataset: str, pool: Pool, thorough: bool = False) -> None:
        record, self._dataset = read_record(index.generation), dataset
        self._entries = read_listings(shard_folder(index.generation, dataset))
        is_mined = record is not None and dataset not in record.outdated
        self._stamps = read_stamps(index.generation, dataset) if is_mined else STAMPS.to_frame()
        self._of_pack = find_changes(index, dataset, self._entries, pool, thorough)
        self._of_mining = find_changes(index, dataset, self._stamps, pool, thorough)
        self.changed = sorted({*map(file_of, self._of_pack.changed + self._of_mining.changed)})
        self._renewed = partial(renewed, index=index, dataset=dataset, pool=pool, thorough=thorough)

    def record(self, draft: Draft, was_read: bool = False) -> bool:
        """Write this into a draft, and return whether there was anything to write. `was_read` lists the pack anew."""
        dataset, pack, mining = self._dataset, self._of_pack, self._of_mining
        is_unlisted = len(self._entries) and (was_read or not lookup_path(draft.folder, dataset).exists())
        if rewrites_pack := bool(pack.changed or len(pack.touched) or is_unlisted):
            publish_entries(draft, dataset, pack.applied_to(self._entries))
        if pack.changed:
            message = "Files of %s that have changed since they were packed: %d. `framedex pack` copies them again."
            _log.warning(message, dataset, len({*map(file_of, pack.changed)}))
        if len(mining.touched):
            write_stamps(draft.folder, dataset, self._stamps.update(mining.touched, on="path"))
        note_changes(draft, dataset, pack.changed + mining.changed)
        return self._renew_duplicates(draft) or rewrites_pack or bool(self.changed or len(mining.touched))

    def _renew_duplicates(self, draft: Draft) -> bool:
        with suppress(DamagedIndex):  # It must not stop a build. Whatever uses the pairs names the damage.
            earlier = read_duplicates(draft.folder)
            if not (now := self._renewed(earlier)).equals(earlier):
                write_duplicates(draft.folder, now)
                return True
        return False
