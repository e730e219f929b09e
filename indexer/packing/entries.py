"""A file as a pack stores it: a prefix, a seek table if it is a baseline JPEG, and then the file's own bytes.

An entry's head is what a crop reads first. It is the prefix, and with a table also that and the JPEG's header.
`native/jpeg/seek_table.hpp` has the table's layout.
"""

import struct

from deflate import crc32

from _framedex import seek_table
from indexer.media import jpeg

ENTRY_FORMAT = 2

# A mark, the CRC-32 of the rest of the head, that of the file, and the length of the table.
_PREFIX = struct.Struct("<4sIII")
_MARK, _CHECKED_FROM = b"FDX2", 8
_TABLE_SHARE = 0.03  # of the file's size, at most

# Format 1 stored a file as it was, with no head, or rewrote a JPEG in tiles and put these numbers and their offsets
# first: the picture's width and height, a tile's, the columns of tiles, and where the header holds the size.
_TILES = struct.Struct("<6I")


def entry_of(data: bytes) -> tuple[bytes, int]:
    """Return a file's entry, and the length of its head."""
    is_upright_jpeg = data.startswith(jpeg.START) and not jpeg.may_be_turned(data)
    table, header_length = seek_table(data, int(len(data) * _TABLE_SHARE)) if is_upright_jpeg else (b"", 0)
    checked = struct.pack("<II", crc32(data), len(table)) + table
    prefix = struct.pack("<4sI", _MARK, crc32(checked + data[:header_length]))
    return b"".join([prefix, checked, data]), _PREFIX.size + len(table) + header_length


def file_in(entry: bytes, head: int) -> bytes | None:
    """Return the file that an entry holds, or None if the entry is damaged."""
    if not entry.startswith(_MARK) or not head:
        return _without_tiles(entry, head) if head else entry
    if len(entry) < _PREFIX.size:
        return None
    _, head_checksum, checksum, table_length = _PREFIX.unpack_from(entry)
    data = entry[_PREFIX.size + table_length :]
    return data if (crc32(entry[_CHECKED_FROM:head]), crc32(data)) == (head_checksum, checksum) else None


def _without_tiles(entry: bytes, head: int) -> bytes | None:
    _, height, _, tile_height, columns, _ = _TILES.unpack_from(entry.ljust(_TILES.size))
    start = _TILES.size + 4 * -(-height // max(tile_height, 1)) * (columns + 1)
    return entry[start:] if start < head and entry.startswith(jpeg.START, start) else None
