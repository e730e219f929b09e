"""Reading bytes, from a plain file, a zip or a bucket, without ever hanging on one."""

import errno
import os
import re
import stat
import struct
import time
import zipfile
import zlib
from collections.abc import Callable
from itertools import chain
from typing import Any

from indexer import limits
from indexer.addresses import is_address
from indexer.errors import FramedexError, UnreadableFile
from indexer.media import bucket, zips
from indexer.media.effort import effort

_RETRY_DELAYS_S = (0.05, 0.25, 1.0)
_MISSING = (errno.ENOENT, errno.ENOTDIR)
LASTING_ERRORS = (*_MISSING, errno.EACCES, errno.EPERM, errno.ELOOP, errno.ENAMETOOLONG)
_ZIP_HEADER = struct.Struct("<4s2xHH4xII4xHH")
_ZIP_SIZES_FOLLOW_DATA = 8
_DESCRIPTOR_MARK = re.compile(rb"PK\x07\x08")
_DESCRIPTOR_LENGTHS = (12, 20)  # without the mark, in a plain zip and in Zip64
_DESCRIPTOR_START = struct.Struct("<II")  # The packed length has its low bytes first, so this fits both.


def read_file(path: str, *, limit: int, span: tuple[int, int] | None = None) -> bytes:
    """Read the whole file, or its `span` of (offset, length). More than `limit` bytes is an error."""
    if is_address(path):
        return bucket.read(path, limit=limit, span=span)
    if inside := zips.find_member(path):
        return inside[0].read(inside[1], limit, span)
    return retrying(_read_once, path, limit, span)


def retrying(read: Callable[..., bytes], path: str, *arguments: Any) -> bytes:
    """Call `read(path, *arguments)`. Retry after a passing I/O error, and raise `UnreadableFile` for a lasting one."""
    delays = iter(_RETRY_DELAYS_S)
    while True:
        try:
            return read(path, *arguments)
        except OSError as error:
            if error.errno in _MISSING:
                raise UnreadableFile(path, "missing_file", "the file is missing; restore it") from None
            if error.errno in LASTING_ERRORS:
                raise UnreadableFile(path, "unreadable_file", f"{error.strerror}; make it readable") from None
            delay = next(delays, None)
            if delay is None:
                raise FramedexError(f"{path}: reading keeps failing ({error}); check the disk or mount") from error
            time.sleep(delay)


def open_file(path: str) -> int:
    start = time.perf_counter()
    descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)  # Opening a pipe would otherwise block.
    effort.reading_s += time.perf_counter() - start
    effort.files_opened += 1
    return descriptor


def read_span(descriptor: int, offset: int, length: int) -> bytes:
    """Read `length` bytes at `offset` of an open file, or fewer if it ends first."""
    start = time.perf_counter()
    data = os.pread(descriptor, length, offset)
    while len(data) < length and (more := os.pread(descriptor, length - len(data), offset + len(data))):
        data += more
    effort.reading_s += time.perf_counter() - start
    effort.bytes_read += len(data)
    return data


def _read_once(path: str, limit: int, span: tuple[int, int] | None) -> bytes:
    descriptor = open_file(path)
    try:
        status = os.fstat(descriptor)
        if not stat.S_ISREG(status.st_mode):
            raise UnreadableFile(path, "unreadable_file", "this is not a regular file; replace it with one")
        offset, length = span or (0, status.st_size)
        if length > limit:
            raise UnreadableFile(path, "over_limit", f"{length:,} bytes is past the limit of {limit:,}")
        return read_span(descriptor, offset, length)
    finally:
        os.close(descriptor)


def archive_of(path: str) -> str:
    """Return the zip file of a path `<name>.zip/<member>`."""
    return path[: path.lower().rindex(".zip/") + len(".zip")]


def read_image(path: str, zip_span: tuple[int, int] | None = None, stored: bytes | None = None) -> bytes:
    """Read a loose image file, or the member `<name>.zip/<member>` whose header and data lie within `zip_span`.

    `zipfile` would parse the archive's whole directory for every frame. `stored` are the bytes of the file or the
    span, if they have been read already.
    """
    if stored is None:
        stored = read_file(archive_of(path) if zip_span else path, limit=limits.BYTES_PER_IMAGE, span=zip_span)
    return _unzipped(path, stored, head=None) if zip_span else stored


def read_zip_head(path: str, span: tuple[int, int], length: int) -> bytes:
    """Read up to `length` bytes from the start of a zip's member, without checking them."""
    return _unzipped(path, read_file(archive_of(path), limit=length, span=(span[0], min(span[1], length))), length)


def _unzipped(path: str, record: bytes, head: int | None) -> bytes:
    try:
        return _unzip(record, path[len(archive_of(path)) + 1 :], head)
    except (ValueError, struct.error, zlib.error) as error:
        remedy = "fetch the zip again if it is damaged, then run `framedex build`"
        raise UnreadableFile(path, "damaged_file", f"{error}; {remedy}") from None


def _unzip(record: bytes, member: str, head: int | None) -> bytes:
    magic, flags, method, checksum, packed_length, name_length, extra_length = _ZIP_HEADER.unpack_from(record)
    name_end = _ZIP_HEADER.size + name_length
    name = record[_ZIP_HEADER.size : name_end]
    names = (zips.plain_name(each) for each in (name.decode(errors="replace"), name.decode("cp437")))
    if magic != b"PK\x03\x04" or zips.plain_name(member) not in names:
        raise ValueError("the zip has changed since it was indexed")
    data = record[name_end + extra_length :]
    if flags & _ZIP_SIZES_FOLLOW_DATA:
        checksum, packed_length = (0, len(data)) if head else _descriptor(data)
    if method == zipfile.ZIP_DEFLATED:
        inflater = zlib.decompressobj(-zlib.MAX_WBITS)
        data = inflater.decompress(data, head or limits.BYTES_PER_IMAGE)
        if not head and not inflater.eof:
            raise ValueError(f"the member is cut off, or unpacks past {limits.BYTES_PER_IMAGE:,} bytes")
    elif method != zipfile.ZIP_STORED:
        raise ValueError("the member is neither stored nor deflated, so the zip must be extracted")
    else:
        data = data[:packed_length]
    if not head and zlib.crc32(data) != checksum:
        raise ValueError("the member fails its checksum")
    return data


def _descriptor(data: bytes) -> tuple[int, int]:
    """Return the checksum and the packed length that a zip written as a stream puts after a member's `data`.

    The descriptor is the one whose length says where it stands. It may lack its mark, and then ends the record.
    """
    unmarked = ((len(data) - length,) * 2 for length in _DESCRIPTOR_LENGTHS)
    for end, start in chain((mark.span() for mark in _DESCRIPTOR_MARK.finditer(data)), unmarked):
        if 0 <= start <= len(data) - _DESCRIPTOR_START.size:
            checksum, packed_length = _DESCRIPTOR_START.unpack_from(data, start)
            if packed_length == end:
                return checksum, packed_length
    raise ValueError("the member's checksum and length are missing or damaged")
