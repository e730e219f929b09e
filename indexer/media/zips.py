"""Zip files as folders: the path `<name>.zip/<member>` is listed and read without unpacking anything."""

import os
import re
import stat
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from pathlib import Path
from typing import IO, NamedTuple

from indexer import limits
from indexer.addresses import is_address
from indexer.errors import UnreadableFile
from indexer.media import bucket

_SUFFIX = re.compile(r"\.zip(?=/)", re.IGNORECASE)
_OPEN_ARCHIVES = 8
_IS_ENCRYPTED, _HAS_UTF8_NAME = 0x1, 0x800
_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, ValueError, NotImplementedError, OverflowError)


class MemberStatus(NamedTuple):
    """Stands in for `os.stat` on a bucket's object, or on a member, with its unpacked size and its zip's time."""

    st_size: int
    st_mtime_ns: int


Status = os.stat_result | MemberStatus


class Archive:
    """An open zip, whose members are named as in `plain_name`. It is safe in any thread.

    Attributes:
        folders: For each folder, with "" for the top, each name in it and whether that is a folder.
        spans: The offset and length of each member's record.
        faults: Why some members are left out. Each `path` is a member's name.
        checksum: Changes if any member does, or moves.
    """

    def __init__(self, path: str) -> None:
        self._path, self._file = path, zipfile.ZipFile(path)
        self._members: dict[str, zipfile.ZipInfo] = {}
        self.spans: dict[str, tuple[int, int]] = {}
        self.faults: list[UnreadableFile] = []
        members = sorted(self._file.infolist(), key=lambda member: member.header_offset)
        ends = [member.header_offset for member in members[1:]] + [self._file.start_dir]
        folders = defaultdict[str, dict[str, bool]](dict, {"": {}})
        for member, end in zip(members, ends, strict=False):
            name, is_folder = plain_name(_decoded_name(member)), member.filename.endswith(("/", "\\"))
            if fault := _fault(name, member, end):
                self.faults.append(UnreadableFile(name, *fault))
            elif name:
                _add_entry(folders, name, is_folder)
                if not is_folder:
                    self._members[name], self.spans[name] = member, (member.header_offset, end - member.header_offset)
        self.folders = dict(folders)
        self.checksum = zlib.crc32(repr([(each.filename, each.CRC, each.header_offset) for each in members]).encode())

    def size(self, member: str) -> int:
        """Return a member's unpacked size in bytes."""
        return self._member(member).file_size

    def open(self, member: str, limit: int = limits.BYTES_PER_JSON_FILE) -> IO[bytes]:
        """Open a member that unpacks to at most `limit` bytes."""
        if (size := self.size(member)) > limit:
            reason = f"it unpacks to {size:,} bytes, past the limit of {limit:,}"
            raise UnreadableFile(f"{self._path}/{member}", "over_limit", reason)
        with self._naming_damage(member):
            return self._file.open(self._member(member))

    def read(self, member: str, limit: int, span: tuple[int, int] | None = None) -> bytes:
        """Do for a member what `read_file` does for a file."""
        offset, length = span or (0, self.size(member))
        with self.open(member, self.size(member) if span else limit) as file, self._naming_damage(member):
            file.seek(offset)
            return file.read(length)

    def blocks(self, member: str, length: int) -> Iterator[bytes]:
        """Yield a member's bytes, `length` at a time."""
        with self.open(member) as file, self._naming_damage(member):
            while block := file.read(length):
                yield block

    def _member(self, name: str) -> zipfile.ZipInfo:
        if name not in self._members:
            raise UnreadableFile(f"{self._path}/{name}", "missing_file", "the file is missing; restore it")
        return self._members[name]

    @contextmanager
    def _naming_damage(self, member: str) -> Iterator[None]:
        try:
            yield
        except _DAMAGE as error:
            reason = f"it cannot be unpacked ({error}); fetch the zip again"
            raise UnreadableFile(f"{self._path}/{member}", "damaged_file", reason) from None


def is_zip(path: str | Path) -> bool:
    """Return whether this is a file with the suffix `.zip`."""
    return str(path).lower().endswith(".zip") and os.path.isfile(path)  # noqa: PTH113


def zip_around(path: str) -> str | None:
    """Return the zip that the path leads into, if it does. `<name>.zip/` leads to the zip's top."""
    if ".zip/" not in path.lower():  # This is asked of every file.
        return None
    return next(filter(is_zip, (path[: suffix.end()] for suffix in _SUFFIX.finditer(path))), None)


def find_member(path: str) -> tuple[Archive, str] | None:
    """Return the zip that the path leads into and the name there, if it does. A damaged zip raises `UnreadableFile`."""
    if (file := zip_around(path)) is None:
        return None
    now = Path(file).stat()
    try:  # A fork must not share its parent's position in the file.
        archive = _opened(file, (now.st_ino, now.st_size, now.st_mtime_ns, now.st_ctime_ns, os.getpid()))
    except PermissionError as error:
        raise UnreadableFile(file, "unreadable_file", f"{error.strerror}; make it readable") from None
    except (*_DAMAGE, OSError) as error:
        raise UnreadableFile(file, "damaged_file", f"the zip cannot be read ({error}); fetch it again") from None
    return archive, plain_name(path[len(file) :].lstrip("/"))


def status(path: str) -> Status:
    """Do as `os.stat`, also in a bucket and inside a zip. A folder in a zip has the status of its zip."""
    if is_address(path):
        return MemberStatus(*bucket.status(path))
    try:
        return os.stat(path)  # noqa: PTH116 - It is quicker.
    except NotADirectoryError:
        with suppress(UnreadableFile):  # Listing or reading the path will name the fault.
            if (file := zip_around(path)) and (found := find_member(path)):
                (archive, member), own = found, Path(file).stat()
                return own if member in archive.folders else MemberStatus(archive.size(member), own.st_mtime_ns)
        raise


def exists(path: str | Path) -> bool:
    """Return whether a file or folder exists, also inside a zip."""
    try:
        status(str(path))
    except (OSError, ValueError):
        return False
    return True


def is_folder(path: Path) -> bool:
    """Return whether the path can be listed: a folder, a zip, or a folder in a zip."""
    found = find_member(f"{path}/")
    return found[1] in found[0].folders if found else path.is_dir()


def plain_name(member: str) -> str:
    """Return a member's name with slashes, as some Windows programs do not write it, and without any `./`."""
    parts = member.replace("\\", "/").split("/")
    return "/" * member.startswith(("/", "\\")) + "/".join(part for part in parts if part not in ("", "."))


@lru_cache(_OPEN_ARCHIVES)
def _opened(path: str, version: tuple[int, ...]) -> Archive:
    return Archive(path)


def _decoded_name(member: zipfile.ZipInfo) -> str:
    if not member.flag_bits & _HAS_UTF8_NAME and not member.filename.isascii():
        with suppress(UnicodeError):  # macOS writes UTF-8 and does not say so.
            return member.filename.encode("cp437").decode()
    return member.filename


def _fault(name: str, member: zipfile.ZipInfo, end: int) -> tuple[str, str] | None:
    """Return the kind of problem and the reason, if the member, whose record stops at `end`, cannot be used."""
    if (name.startswith("/") and name != "/") or ".." in name.split("/"):
        return "unsafe_path", "its name leads out of the zip, so it is left out; make the zip with relative names"
    if not 0 <= member.header_offset < end:
        return "damaged_file", "the zip's directory misplaces it; fetch the zip again"
    if member.flag_bits & _IS_ENCRYPTED:
        return "unreadable_file", "it is encrypted; unpack the zip"
    if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        return "unreadable_file", "it is neither stored nor deflated; unpack the zip"
    if stat.S_ISLNK(member.external_attr >> 16):
        return "unreadable_file", "it is a link; make the zip with the file itself"
    return None


def _add_entry(folders: defaultdict[str, dict[str, bool]], path: str, is_folder: bool) -> None:
    """Enter a path in its folder, and that folder in those above, since a zip need not list its folders."""
    if is_folder:
        folders.setdefault(path, {})
    while path := path.strip("/"):
        path, _, name = path.rpartition("/")
        if folders[path].get(name) == is_folder:
            return
        folders[path][name], is_folder = is_folder, True
