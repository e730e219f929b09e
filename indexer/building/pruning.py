"""Deleting the old generations that nobody reads and that hold no file's only copy."""

import logging
from contextlib import suppress
from pathlib import Path

from indexer.addresses import is_address, under
from indexer.errors import FramedexError, UnreadableFile
from indexer.media import zips
from indexer.media.disk import read_image
from indexer.media.pictures import Picture
from indexer.media.video import video_at
from indexer.media.video_names import file_of, is_video
from indexer.packing.reading import shard_folder, shard_name
from indexer.packing.shards import read_listings
from indexer.packing.sole_copies import without_originals
from indexer.packing.verifying import damaged_entries
from indexer.pool import Pool
from indexer.store.checksums import expected_files, fault_of
from indexer.store.generations import delete_unless_held, write_lock
from indexer.store.layout import current_generation, generations_in
from indexer.store.manifest import read_manifest_or_spare

_log = logging.getLogger("framedex")


def prune_generations(index: Path, force: bool) -> None:
    """Delete the old generations that no process has open.

    One whose pack has a file's only copy stays, as all do while the current one is damaged, unless `force` is set.
    """
    with write_lock(index):
        current, deleted = current_generation(index), 0
        old = [each for each in generations_in(index) if not each.samefile(current)]
        if old and not force and (file := _damaged_file(current, old)):
            raise FramedexError(
                f"{file} is damaged or missing, and an old generation may have a sound copy, so none is deleted. "
                "Restore it from there, or mend it as `framedex check` says; or give --force."
            )
        for generation in old:
            if not force and (file := _sole_copy(generation, current)):
                _log.warning("%s stays: its pack has the only copy of %s. --force deletes it.", generation, file)
            elif delete_unless_held(generation):
                deleted += 1
            else:
                _log.warning("%s stays: a running process has it open.", generation)
    _log.info("Old generations deleted: %d.", deleted)


def _damaged_file(current: Path, old: list[Path]) -> Path | None:
    """Return a damaged file of the current generation. A shard is only read if an old one is not the same file."""
    if file := next((path for path in expected_files(current) if fault_of(current, path)), None):
        return file
    for folder in current.glob("packs/*/"):
        for (shard,), entries in read_listings(folder).group_by("shard"):
            file = folder / shard_name(shard)
            twins = filter(Path.exists, (each / file.relative_to(current) for each in old))
            is_alone = not file.exists() or not all(map(file.samefile, twins))
            if is_alone and damaged_entries(folder, entries, Pool(1, map), progress=False):
                return file
    return None


def _sole_copy(generation: Path, current: Path) -> Path | None:
    """Return a file that is packed in the old generation, and is neither in the current one nor on disk."""
    for folder in sorted(generation.glob("packs/*")):
        name, kept = folder.name, read_listings(shard_folder(current, folder.name))
        roots = [Path(each[name].root) for each in map(read_manifest_or_spare, (generation, current)) if name in each]
        entries = read_listings(folder).join(kept, ["path", "size", "checksum"], "anti", nulls_equal=True)
        is_same_root = len(set(roots)) == 1
        if is_same_root:  # These were edited and packed again, and the user has since deleted the originals.
            entries = entries.join(without_originals(roots[0], kept), "path", "anti")
        for path, size in entries.select("path", "size").iter_rows() if roots else ():
            if not any(_replaces_packed_copy(under(root, file_of(path)), size, is_same_root) for root in roots):
                return under(roots[0], file_of(path))
    return None


def _replaces_packed_copy(file: Path, size: int, may_be_edited: bool) -> bool:
    """Return whether this is the file that was packed, or a sound later version of it."""
    if is_address(file) or zips.zip_around(str(file)):
        return zips.exists(file)
    if not file.is_file() or file.stat().st_size == size:
        return file.is_file()
    with suppress(UnreadableFile):
        if is_video(file.name):
            video_at(str(file))
        else:
            Picture(read_image(str(file)), str(file)).decode()
        return may_be_edited
    return False
