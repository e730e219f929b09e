"""`indexer.copy`: the current generation as plain files."""

import shutil
from pathlib import Path

from indexer.arguments import as_index
from indexer.checking.own_files import require_sound_tables
from indexer.errors import FramedexError
from indexer.index import Index
from indexer.packing.reading import shard_folder
from indexer.packing.shards import read_listings
from indexer.packing.verifying import damaged_entries
from indexer.parallel import open_pool
from indexer.progress import progress_bar
from indexer.store.checksums import expected_files, verified
from indexer.store.generations import flush_all
from indexer.store.layout import index_folder, own_files
from indexer.store.links import require_space
from indexer.store.manifest import write_manifest
from indexer.store.upgrading import upgrade


def copy(index: str | Path | Index, destination: str | Path, *, progress: bool = False) -> Index:
    """Copy an index with its packs and its mining into a new or empty folder, and return the copy.

    The copy has no links and no old generations, so any tool can move it. A damaged index is refused, and the
    destination appears only once it is whole. The datasets themselves are not copied.
    """
    index, folder = as_index(index), index_folder(destination).resolve()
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
    return Index(folder, roots=index.roots, snapshot=index.snapshot)


def _require_sound(index: Index, progress: bool) -> None:
    require_sound_tables(index, index.datasets)
    for path in expected_files(index.generation):
        verified(index.generation, path)
    with open_pool(None, None, ()) as pool:
        for folder in (shard_folder(index.generation, name) for name in index.datasets):
            for fault in damaged_entries(folder, read_listings(folder), pool, progress).values():
                raise fault


def _write(index: Index, draft: Path, progress: bool) -> None:
    sources = {draft / path.relative_to(index.generation): path for path in own_files(index.generation)}
    with progress_bar("bytes", require_space(draft, sources.values()), progress) as advance:
        for path, source in sources.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            advance(shutil.copyfile(source, path).stat().st_size)
    upgrade(draft, index.manifest)
    write_manifest(draft, index.manifest)
    flush_all(draft)
