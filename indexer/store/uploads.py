"""An index in a bucket, and the copy of its tables on the local disk.

ADDRESS/objects/<hash>-<name>   each file of a generation, under the hash of its content, so none ever changes
ADDRESS/index.json              the list of those files. It is written last, and takes the place of the link `current`
"""

import hashlib
import json
import os
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path, PurePosixPath
from typing import NamedTuple, TypeVar

from filelock import FileLock

from indexer import limits
from indexer.errors import FramedexError, UnreadableFile
from indexer.media import bucket
from indexer.progress import progress_bar
from indexer.store.checksums import expected_files
from indexer.store.layout import CURRENT, GENERATIONS, ORIGIN, SPARE_MANIFEST, own_files

Item = TypeVar("Item")

_CONTENTS, _OBJECTS = "index.json", "objects"
_FILES_AT_ONCE, _PIECE_BYTES = 8, 2**23  # A piece must arrive within the time that one request has.


class Object(NamedTuple):
    """Where a file is stored, from the index's address on, with its size and a text that changes if it does."""

    key: str
    size: int
    tag: str


def upload(folder: Path, address: Path, progress: bool) -> None:
    """Make a plain copy the index at the address. What is there already is not sent again, and nothing is deleted."""
    there, files = bucket.objects_under(str(address)), own_files(folder)
    contents: dict[str, Object] = {}

    def send(file: Path) -> None:
        with file.open("rb") as opened:
            name, digest = str(file.relative_to(folder)), _short(hashlib.file_digest(opened, "sha256").hexdigest())
        contents[name] = stored = Object(f"{_OBJECTS}/{digest}-{file.name}", file.stat().st_size, digest)
        if stored.key not in there or there[stored.key].size != stored.size:
            bucket.write(f"{address}/{stored.key}", file)
        advance(stored.size)

    with progress_bar("bytes", sum(file.stat().st_size for file in files), progress) as advance:
        _for_each(send, files)
    text = json.dumps({"files": {name: contents[name]._asdict() for name in sorted(contents)}}, indent=2).encode()
    # The first is kept when another index is copied here, so that the earlier one can be brought back.
    for key in (f"{_OBJECTS}/{_short(hashlib.sha256(text).hexdigest())}-{_CONTENTS}", _CONTENTS):
        bucket.write(f"{address}/{key}", text)


def require_room_at(address: Path) -> None:
    """Raise unless the address is empty, or holds only earlier uploads."""
    names = bucket.listing(str(address))
    if names.keys() - {_CONTENTS, _OBJECTS} or (_CONTENTS in names and not _uploaded_contents(address)):
        raise FramedexError(f"{address}: this holds files that `framedex copy` did not upload. Give a new address.")


def cached_generation(address: Path) -> Path:
    """Return a local folder with all the files of the index at the address, but for its shards.

    Its name is a hash of the list of files, so it is never stale. Processes that ask at once download it once.
    """
    contents = _uploaded_contents(address) or _plain_contents(address)
    shards = {name: stored for name, stored in contents.items() if name.endswith(".pack")}
    origin = json.dumps({"address": str(address), "shards": shards})
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").absolute() / "framedex"
    folder = cache / _short(hashlib.sha256(json.dumps([str(address), contents]).encode()).hexdigest())

    def complete(name: str) -> None:
        if not (file := folder / name).is_file() or file.stat().st_size != contents[name].size:
            download(f"{address}/{contents[name].key}", contents[name].size, file)

    try:
        cache.mkdir(0o700, parents=True, exist_ok=True)
        with FileLock(folder.with_suffix(".lock")):
            _for_each(complete, contents.keys() - shards.keys())
            if not (folder / ORIGIN).is_file() or (folder / ORIGIN).read_text() != origin:
                _write_whole(folder / ORIGIN, [origin.encode()])
    except OSError as error:
        remedy = "Make room there, or set XDG_CACHE_HOME to another local folder"
        raise FramedexError(f"{cache}: the tables of {address} cannot be kept here ({error}). {remedy}.") from None
    needed = [str(path.relative_to(folder)) for path in expected_files(folder)]
    needed += [name.removesuffix(".parquet") + ".pack" for name in needed if name.startswith("packs/")]
    if lacking := [name for name in needed if name not in contents]:
        raise FramedexError(f"{address}: this index is incomplete, since it lacks {lacking[0]}. Upload it again.")
    return folder


def shards_in_bucket(generation: Path) -> dict[Path, tuple[str, int]]:
    """Return the address and the size of each shard that a cached generation leaves in its bucket, by its path."""
    if not (generation / ORIGIN).exists():
        return {}
    origin = json.loads((generation / ORIGIN).read_bytes())
    return {
        generation / name: (f"{origin['address']}/{key}", size) for name, (key, size, _) in origin["shards"].items()
    }


def download(address: str, size: int, file: Path) -> None:
    """Copy an object of an index into a file, which appears only once it is whole."""

    def piece(start: int) -> bytes:
        length = min(size - start, _PIECE_BYTES)
        try:
            if len(data := bucket.read(address, limit=length, span=(start, length))) == length:
                return data
            fault = "cut off"
        except UnreadableFile:
            fault = "missing"
        raise FramedexError(f"{address}: this file of the index is {fault}. Run `framedex copy` to upload it again.")

    _write_whole(file, map(piece, range(0, size, _PIECE_BYTES)))


def _write_whole(file: Path, pieces: Iterable[bytes]) -> None:
    file.parent.mkdir(parents=True, exist_ok=True)
    with (draft := file.with_name(f".{file.name}.partial")).open("wb") as opened:
        opened.writelines(pieces)
    draft.replace(file)


def _uploaded_contents(address: Path) -> dict[str, Object] | None:
    """Return the files that `upload` listed, or None if there is no such list."""
    try:
        files = json.loads(bucket.read(f"{address}/{_CONTENTS}", limit=limits.BYTES_PER_TEXT_FILE))["files"]
        contents = {name: Object(str(each["key"]), int(each["size"]), each["tag"]) for name, each in files.items()}
    except (UnreadableFile, ValueError, KeyError, TypeError, AttributeError):
        return None
    # A name becomes a path on this machine, which must not lead out of the cache.
    paths = (PurePosixPath(path) for name, stored in contents.items() for path in (name, stored.key))
    return None if any(path.is_absolute() or ".." in path.parts for path in paths) else contents


def _plain_contents(address: Path) -> dict[str, Object]:
    """Return the files of a plain copy that another tool has uploaded."""
    names = bucket.listing(str(address))
    if SPARE_MANIFEST not in names:
        fault = "there is no index here"
        if _OBJECTS in names or _CONTENTS in names:
            fault = f"its {_CONTENTS} is damaged" if _CONTENTS in names else "its upload has not finished"
        raise FramedexError(f"{address}: {fault}. Upload one with `framedex copy INDEX {address}`.")
    return {
        name: Object(name, *stored)
        for name, stored in sorted(bucket.objects_under(str(address)).items())
        if stored.size and not name.startswith((".", f"{CURRENT}/", f"{GENERATIONS}/"))
    }


def _for_each(work: Callable[[Item], None], items: Iterable[Item]) -> None:
    """Work on several items at once. After a failure, no more are begun."""
    with ThreadPoolExecutor(_FILES_AT_ONCE) as threads:
        list(threads.map(work, items))


def _short(digest: str) -> str:
    return digest[:32]
