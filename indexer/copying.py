"""`indexer.copy`: the current generation as plain files, in a folder or a bucket."""

import shutil
from pathlib import Path
from tempfile import TemporaryDirectory

from indexer.addresses import is_address, place_named
from indexer.arguments import as_index
from indexer.checking.own_files import require_sound_tables
from indexer.errors import FramedexError, UnreadableFile
from indexer.index import Index
from indexer.packing.reading import shard_folder
from indexer.packing.shards import read_listings
from indexer.packing.verifying import damaged_entries
from indexer.parallel import open_pool
from indexer.progress import progress_bar
from indexer.store.checksums import expected_files, verified
from indexer.store.generations import flush_all
from indexer.store.layout import own_files
from indexer.store.links import require_space
from indexer.store.manifest import write_manifest
from indexer.store.upgrading import upgrade
from indexer.store.uploads import download, require_room_at, shards_in_bucket, upload


def copy(index: str | Path | Index, destination: str | Path, *, progress: bool = False) -> Index:
    """Copy an index with its packs and its mining into a new or empty folder or a bucket, and return the copy.

    The copy has no links and no old generations, so any tool can move it. A damaged index is refused, and the
    destination appears only once it is whole. The datasets themselves are not copied. An address such as
    `s3://bucket/name` may hold an earlier upload, whose readers go on undisturbed; only what it lacks is sent.
    """
    place = place_named(destination).resolve()
    index = as_index(index)
    (_to_bucket if is_address(place) else _to_folder)(index, place, progress)
    return Index(place, roots=index.roots, snapshot=index.snapshot)


def _to_bucket(index: Index, address: Path, progress: bool) -> None:
    if is_address(index.path):
        raise FramedexError(f"{index.path}: this is in a bucket already. Copy it to a folder, and upload that.")
    require_room_at(address)
    _require_sound(index, progress)
    try:
        with TemporaryDirectory() as draft:  # It holds links, and the few files that a copy writes anew.
            for path, source in _sources(index, Path(draft)).items():
                path.symlink_to(source)
            _finish(index, Path(draft))
            upload(Path(draft), address, progress)
    except OSError as error:
        raise FramedexError(f"{index.path}: it cannot be uploaded ({error}). Mend that, and try again.") from error


def _to_folder(index: Index, folder: Path, progress: bool) -> None:
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise FramedexError(f"{folder}: this exists and is not empty. Give a new folder for the copy.")
    if folder.is_relative_to(index.path.resolve()):
        raise FramedexError(f"{folder}: this lies inside the index. Give a folder outside it.")
    _require_sound(index, progress)
    draft = folder.with_name(f".{folder.name}.copying")
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        draft.mkdir()
    except FileExistsError:
        raise FramedexError(f"{draft}: another copy is being written here. If it was killed, delete this.") from None
    except OSError as error:
        raise FramedexError(f"{folder}: it cannot be made ({error.strerror}). Give another folder.") from None
    try:
        _write(index, draft, progress)
        draft.rename(folder)
    except OSError as error:
        raise FramedexError(f"{folder}: the copy cannot be written ({error}). Mend that, and try again.") from error
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def _require_sound(index: Index, progress: bool) -> None:
    require_sound_tables(index, index.datasets)
    for path in expected_files(index.generation):
        verified(index.generation, path)
    if not is_address(index.path):  # Those of a bucket are verified once they are here.
        _require_sound_packs(index.generation, index.datasets, progress)


def _require_sound_packs(generation: Path, datasets: list[str], progress: bool) -> None:
    with open_pool(None, None, ()) as pool:
        for folder in (shard_folder(generation, name) for name in datasets):
            for fault in damaged_entries(folder, read_listings(folder), pool, progress).values():
                raise fault


def _sources(index: Index, draft: Path) -> dict[Path, Path]:
    """Make the draft's folders, and return each of its files with the local one that it is a copy of."""
    sources = {draft / path.relative_to(index.generation): path for path in own_files(index.generation)}
    for path in sources:
        path.parent.mkdir(parents=True, exist_ok=True)
    return sources


def _write(index: Index, draft: Path, progress: bool) -> None:
    sources, shards = _sources(index, draft), shards_in_bucket(index.generation)
    total = require_space(draft, sources.values()) + sum(size for _, size in shards.values())
    with progress_bar("bytes", total, progress) as advance:
        for path, source in sources.items():
            advance(shutil.copyfile(source, path).stat().st_size)
        for path, (address, size) in shards.items():
            download(address, size, draft / path.relative_to(index.generation))
            advance(size)
    if shards:
        try:
            _require_sound_packs(draft, index.datasets, progress)
        except UnreadableFile as fault:
            address, _ = shards[index.generation / Path(fault.path).relative_to(draft)]
            raise FramedexError(f"{address}: this shard is damaged. Delete it, and upload the index again.") from None
    _finish(index, draft)
    flush_all(draft)


def _finish(index: Index, draft: Path) -> None:
    upgrade(draft, index.manifest)
    write_manifest(draft, index.manifest)
