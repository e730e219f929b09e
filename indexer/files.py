"""A reader's only way to a dataset's files. It notes what was read and what was wrong."""

import io
import os
import re
import stat
import zlib
from collections.abc import Hashable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import IO, TYPE_CHECKING

from indexer import limits
from indexer.addresses import is_absolute, is_address
from indexer.errors import Problem, Severity, UnreadableFile
from indexer.media import bucket, zips
from indexer.media.disk import LASTING_ERRORS, read_file
from indexer.numbering import Numbering
from indexer.store.layout import is_index

if TYPE_CHECKING:
    from indexer.packing.sole_copies import SoleCopies

_FOLDERS = "/"  # What is sought, where that is folders and not files with some suffix.
_CLUTTER = frozenset({"Thumbs.db", "desktop.ini", "__MACOSX", "@eaDir"})
_ENTRIES_SAMPLED = 20
_BLOCK_BYTES = 2**24


@dataclass(slots=True)
class Input:
    """A file or folder as the build saw it, so that a later change shows. `size` is -1 if missing.

    In a folder, the reader `sought` some suffixes, or "/" for folders, and `found` those names.
    """

    sequence: str | None
    path: str
    kind: str
    size: int
    modified_ns: int
    checksum: int | None
    sought: list[str] | None = None
    found: list[str] | None = None


class Files:
    """Lists and reads a dataset's files for a reader. It records each one, so that a later change is noticed.

    Paths are POSIX strings relative to `root`, with "" for the root itself. A zip is listed as a file, but a path may
    lead through it as through a folder, like `export.zip/annotations.xml`, and so may the root.

    The files in `packed` are gone from the disk, but are listed and read like any other.
    """

    def __init__(self, root: Path, sequence: str | None = None, packed: "SoleCopies | None" = None) -> None:
        self.root, self.packed = root, packed
        self.sequence, self._root = sequence, str(root)
        self.problems: list[Problem] = []
        self.inputs: list[Input] = []
        self.numbering: Numbering | None = None  # of the sequence's images, if its labels go by position
        self._listings: dict[str, tuple[dict[str, bool], Input]] = {}

    @property
    def root_name(self) -> str:
        """The name of the root, without the suffix of a zip."""
        return self.root.stem if self.root.suffix.lower() == ".zip" else self.root.name

    def whole_file_system(self) -> "Files":
        """Return a `Files` rooted at /, for paths that the user gave. It shares this one's inputs and problems."""
        outside = Files(Path("/"), self.sequence, self.packed)
        outside.problems, outside.inputs = self.problems, self.inputs
        return outside

    def listing(self, folder: str = "") -> dict[str, bool]:
        """Return each entry's name, in order, and whether it is a folder. A missing folder is empty."""
        if folder not in self._listings:
            status = self.status(folder)
            entries, layout = self._scan_zip(folder) or (self._scan(folder), "")
            if self.packed and (packed := self.packed.listing(self.absolute(folder))):
                entries = dict(sorted((packed | entries).items()))
            self.note(folder, "folder", status, (layout + "/".join(entries)).encode(errors="surrogateescape"))
            self._listings[folder] = entries, self.inputs[-1]
        return self._listings[folder][0]

    def folders(self, folder: str = "") -> list[str]:
        """Return the names of the folders inside, with numbers in numeric order."""
        return natural_order(self.names(folder, _FOLDERS))

    def names(self, folder: str = "", suffix: str | tuple[str, ...] = "") -> list[str]:
        """Return the names of the files inside that end in the lower-case `suffix`, in any case."""
        suffixes, entries = (suffix,) if isinstance(suffix, str) else suffix, self.listing(folder).items()
        names = [
            name
            for name, is_folder in entries
            if (_FOLDERS in suffixes if is_folder else name.lower().endswith(suffixes))
        ]
        seen = self._listings[folder][1]
        if not set(suffixes).issubset(seen.sought or ()):
            seen.sought, seen.found = sorted({*suffixes, *(seen.sought or ())}), sorted({*names, *(seen.found or ())})
        return names

    def identity(self, folder: str) -> Hashable:
        """Return a value that is equal for all paths to one folder, so that a walk can tell when a link leads back."""
        status = self.status(folder)
        if isinstance(status, os.stat_result) and stat.S_ISDIR(status.st_mode):
            return status.st_dev, status.st_ino
        return folder

    def sample(self, folder: str, count: int = _ENTRIES_SAMPLED) -> list[str]:
        """Return up to `count` of a folder's entries, in no order, however large it is. Use it in `detect`."""
        try:
            if inside := zips.find_member(f"{self.absolute(folder)}/"):
                names = _first_few(inside[0].folders.get(inside[1], ()), count)
            else:
                with os.scandir(self.absolute(folder)) as found:
                    names = _first_few((entry.name for entry in found), count)
        except (OSError, UnreadableFile):
            names = []
        return names or _first_few(self.packed.listing(self.absolute(folder)) if self.packed else (), count)

    def has(self, path: str) -> bool:
        """Return whether a file or folder exists."""
        status = self.status(path)
        self.note(path, "entry", status, None)
        return status is not None or self.is_only_packed(path)

    def is_only_packed(self, path: str) -> bool:
        """Return whether the file is gone from the disk, but is in the dataset's pack."""
        return self.packed is not None and self.packed.has(self.absolute(path))

    def read(self, path: str, limit: int = limits.BYTES_PER_TEXT_FILE) -> bytes:
        """Read a whole file. One that is missing, unreadable or longer than `limit` bytes raises `UnreadableFile`."""
        status, data = self.status(path), None
        try:
            data = self._read(path, limit)
        finally:
            self.note(path, "file", status, data)
        return data

    def head(self, path: str, length: int) -> bytes:
        """Read up to `length` bytes from the file's start, without recording it. Use it in `detect`."""
        return self._read(path, length, (0, length))

    def stream(self, path: str) -> IO[bytes]:
        """Open a file that is too large to hold in memory."""
        if is_address(self.absolute(path)):
            return io.BytesIO(self.read(path, limits.BYTES_PER_JSON_FILE))
        status = self.status(path)
        self.note(path, "file", status, None)
        with errors_naming(path):
            inside, checksum = zips.find_member(self.absolute(path)), 0
            offsets = range(0, status.st_size + 1 if status else 1, _BLOCK_BYTES)
            blocks = (self._read(path, _BLOCK_BYTES, (offset, _BLOCK_BYTES)) for offset in offsets)
            for block in inside[0].blocks(inside[1], _BLOCK_BYTES) if inside else blocks:
                checksum = zlib.crc32(block, checksum)
            self.inputs[-1] = replace(self.inputs[-1], checksum=checksum)
            return inside[0].open(inside[1]) if inside else Path(self.absolute(path)).open("rb")

    def report(
        self, kind: str, message: str, path: str | None, line: int | None = None, severity: Severity = "error"
    ) -> None:
        """Add a row to `problems` for the current sequence. The message gives the cause and the remedy."""
        self.problems.append(Problem(self.sequence, path, line, kind, severity, message))

    def report_unreadable(self, error: UnreadableFile) -> None:
        """Add the error to `problems`, for a file that the reader can go on without."""
        self.report(error.kind, error.reason, error.path or None, error.line)

    def absolute(self, path: str) -> str:
        """Return the absolute form of a path. One that leaves the root raises `UnreadableFile`."""
        if not stays_inside(path):
            raise UnreadableFile(path, "unsafe_path", "the path leaves the dataset's root; make it relative")
        return f"{self._root}/{path}"

    def status(self, path: str) -> zips.Status | None:
        """Return the file's `os.stat`, or None if it is missing or out of reach. This is not recorded."""
        try:
            return zips.status(self.absolute(path))
        except OSError as error:
            if error.errno in LASTING_ERRORS:  # Reading or listing the path will name the cause.
                return None
            raise

    def note(self, path: str, kind: str, status: zips.Status | None, content: bytes | None) -> None:
        """Record an input. `status` is from before it was read, so that a change meanwhile shows too."""
        size, modified_ns = (status.st_size, status.st_mtime_ns) if status else (-1, 0)
        checksum = None if content is None else zlib.crc32(content)
        path = f"/{path}" if self._root == "/" else path
        self.inputs.append(Input(self.sequence, path, kind, size, modified_ns, checksum))

    def _read(self, path: str, limit: int, span: tuple[int, int] | None = None) -> bytes:
        try:
            return read_file(self.absolute(path), limit=limit, span=span)
        except UnreadableFile as error:
            if self.packed and not span and (data := self.packed.read(self.absolute(path))) is not None:
                return data
            raise UnreadableFile(path, error.kind, error.reason) from None

    def _scan_zip(self, folder: str) -> tuple[dict[str, bool], str] | None:
        """Return the entries of a folder in a zip, and a text that changes if members move, as their spans then do."""
        path = f"{self.absolute(folder)}/"
        try:
            if (inside := zips.find_member(path)) is None:
                return None
        except UnreadableFile as error:
            self.report(error.kind, error.reason, folder or None)
            return {}, ""
        archive, member = inside
        if member.lower().endswith(".zip") and member in archive.spans:
            self.report("unreadable_file", "a zip inside a zip cannot be read; unpack the outer one", folder)
        for fault in archive.faults:
            parent, _, name = fault.path.rpartition("/")
            is_here = parent == member if parent in archive.folders else not (member and folder)
            if is_here and not is_clutter(name):
                self.report(fault.kind, f"the member {fault.path}: {fault.reason}", folder or None)
        entries = archive.folders.get(member, {})
        return {name: entries[name] for name in sorted(entries) if not is_clutter(name)}, f"{archive.checksum}/"

    def _scan(self, folder: str) -> dict[str, bool]:
        if is_address(place := self.absolute(folder)):
            return {
                name: is_folder for name, is_folder in sorted(bucket.listing(place).items()) if not is_clutter(name)
            }
        try:
            with os.scandir(self.absolute(folder)) as found:
                entries = {
                    entry.name: is_folder
                    for entry in found
                    if ((is_folder := entry.is_dir()) or entry.is_file())
                    and not is_clutter(entry.name)
                    and not (is_folder and is_index(entry.path))
                }
        except (FileNotFoundError, NotADirectoryError):
            return {}
        except OSError as error:
            self.report("unreadable_file", f"the folder cannot be listed ({error.strerror}); mend that", folder)
            return {}
        if not "".join(entries).isascii():
            self._drop_undecodable(entries, folder)
        return {name: entries[name] for name in sorted(entries)}

    def _drop_undecodable(self, entries: dict[str, bool], folder: str) -> None:
        for name in list(entries):
            shown = os.fsencode(name).decode(errors="replace")
            if shown != name:
                del entries[name]
                self.report("bad_name", "the name is not UTF-8; rename it", join(folder, shown))


@contextmanager
def errors_naming(path: str) -> Iterator[None]:
    """Make an `UnreadableFile` name this path, in place of an absolute one."""
    try:
        yield
    except UnreadableFile as error:
        raise UnreadableFile(path, error.kind, error.reason) from None


def _first_few(names: Iterable[str], count: int) -> list[str]:
    return list(islice((name for name in names if not is_clutter(name)), count))


def is_clutter(name: str) -> bool:
    """Return whether the name is that of a hidden file, or of one that an operating system leaves behind."""
    return name.startswith(".") or name in _CLUTTER


def stays_inside(path: str) -> bool:
    """Return whether a path that an annotation file gives can only lead to a place in the dataset's root."""
    return not is_absolute(path) and ".." not in path.split("/") and "\0" not in path


def join(*parts: str) -> str:
    return "/".join(part for part in parts if part)


def natural_order(names: Iterable[str]) -> list[str]:
    """Sort names so that `cat-2` comes before `cat-10`."""
    return sorted(names, key=lambda name: (re.sub(r"\d+", lambda digits: digits[0].zfill(24), name), name))
