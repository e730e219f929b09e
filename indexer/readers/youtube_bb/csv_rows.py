"""The official CSV as compact arrays. It is parsed a block at a time, since it has up to ten million rows."""

import gzip
import io
import re
import zlib
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import polars as pl

from indexer import limits
from indexer.errors import UnreadableFile
from indexer.files import Files
from indexer.parsing.numbers import report_lines
from indexer.parsing.text import ENCODING, ascii_of, not_utf_8, without_blanks

_ROW = np.dtype([("clip", np.int32), ("time", np.int64), ("line", np.int32), ("present", bool), ("box", np.float32, 4)])

_COLUMNS = ("video", "time", "class", "category", "object", "presence", "xmin", "xmax", "ymin", "ymax")
_BOX = ("xmin", "ymin", "xmax", "ymax")
_PRESENCE = ("present", "absent", "uncertain")
_DETECTION_ROW = re.compile(r'[\w-]+"?([,;\t][^,;\t\n]*){3}[,;\t][ "]*\d+[ "]*[,;\t][ "]*(present|absent|uncertain)')
_SPREADSHEET_LINE = re.compile(r"^[^;\t\n]*[;\t].*", re.MULTILINE)
_TO_COMMAS = str.maketrans(",;\t", ".,,")  # On such a line, a comma is a decimal mark.
_GZIP_MAGIC = b"\x1f\x8b"
_HEAD_BYTES = 4096
_BLOCK_CHARACTERS = 2**23
_MOST_LINES = 2**26
_MOST_BAD_LINES = 100_000


class Clip(NamedTuple):
    name: str
    video: str
    category: str


def is_detection_csv(files: Files, path: str) -> bool:
    head = files.head(path, _HEAD_BYTES)
    with suppress(zlib.error):  # The bytes then stay as they are, and match nothing.
        if head.startswith(_GZIP_MAGIC):
            head = zlib.decompressobj(zlib.MAX_WBITS | 16).decompress(head, _HEAD_BYTES)
    return any(_DETECTION_ROW.match(line.lstrip('" ')) for line in ascii_of(head).splitlines())


def read_csv(files: Files, path: str) -> tuple[list[Clip], np.ndarray]:
    """Return the clips, and their `_ROW`s in order of clip and time. A row's `clip` is a position in that list."""
    numbers: dict[str, int] = {}
    clips: list[Clip] = []
    blocks, bad, first_line = [np.empty(0, _ROW)], [], 1
    try:
        for text in _blocks(files, path):
            lines = _parse(text, first_line)
            good = lines.filter("is_good")
            for clip in map(Clip._make, good.unique("name", keep="first", maintain_order=True)[Clip._fields].rows()):
                if numbers.setdefault(clip.name, len(clips)) == len(clips):
                    clips.append(clip)
            blocks.append(_rows(good, numbers))
            if len(faulty := lines.filter(~pl.col("is_good") & ~pl.col("is_filler"))["line"]):
                texts = text.split("\n")
                bad += [(line, texts[line - first_line]) for line in faulty]
            first_line += text.count("\n")
            if len(bad) > _MOST_BAD_LINES or first_line > _MOST_LINES:
                reason = f"it has over {_MOST_LINES:,} lines or {_MOST_BAD_LINES:,} bad ones; check the file"
                raise UnreadableFile(path, "over_limit", f"{reason}, whose rest is left out", first_line)
    except UnreadableFile as error:
        files.report_unreadable(error)
    report_lines(files, path, bad, f"the {len(_COLUMNS)} detection columns")
    rows = np.concatenate(blocks)
    del blocks
    return clips, rows[np.lexsort((rows["time"], rows["clip"]))]


def _blocks(files: Files, path: str) -> Iterator[str]:
    """Yield the text in blocks of whole lines."""
    with files.stream(path) as stored:
        is_packed = files.head(path, len(_GZIP_MAGIC)) == _GZIP_MAGIC
        try:
            stream = gzip.GzipFile(fileobj=stored) if is_packed else stored
            with io.TextIOWrapper(stream, ENCODING) as text:
                while block := text.read(_BLOCK_CHARACTERS):
                    rest = text.readline(limits.BYTES_PER_LINE)
                    if len(rest) == limits.BYTES_PER_LINE:
                        reason = f"a line is past the limit of {limits.BYTES_PER_LINE:,} bytes; check the file"
                        raise UnreadableFile(path, "over_limit", reason)
                    yield without_blanks(block + rest, path)
        except UnicodeDecodeError:
            raise not_utf_8(path) from None
        except (EOFError, OSError, zlib.error) as error:
            raise UnreadableFile(path, "damaged_file", f"its end cannot be read ({error}); fetch it again") from None


def _parse(block: str, first_line: int) -> pl.DataFrame:
    """Return one row for each line, with its typed columns and whether it `is_good`, or `is_filler` to pass over."""
    if ";" in block or "\t" in block:
        block = _SPREADSHEET_LINE.sub(lambda line: line[0].translate(_TO_COMMAS), block)
    # Without quoting, and with ragged lines allowed, no fault can swallow a line and shift the numbers of the rest.
    cells = pl.read_csv(
        block.encode(),
        has_header=False,
        quote_char=None,
        schema=dict.fromkeys((*_COLUMNS, "surplus"), pl.String),
        truncate_ragged_lines=True,
        missing_columns="insert",
        extra_columns="ignore",
    )
    return (
        cells.lazy()
        .with_columns(pl.all().fill_null("").str.strip_chars(' "'))
        .with_columns(is_blank=pl.all_horizontal(pl.all() == ""))
        .with_row_index("line", first_line)
        .with_columns(
            pl.col("time", "class", "object").cast(pl.UInt32, strict=False),
            pl.col(_BOX).cast(pl.Float32, strict=False),
        )
        .with_columns(
            name=pl.concat_str("video", "class", "object", separator="+"),
            is_good=pl.all_horizontal(pl.col(_COLUMNS).is_not_null())
            & (pl.col("surplus") == "")
            & pl.col("presence").is_in(_PRESENCE)
            & pl.col("video").str.contains(r"^[\w-]+$"),
            is_filler=pl.col("is_blank") | ((pl.col("line") == 1) & pl.col("time").is_null()),
        )
        .collect()
    )


def _rows(lines: pl.DataFrame, numbers: dict[str, int]) -> np.ndarray:
    rows = np.empty(len(lines), _ROW)
    in_block = {name: numbers[name] for name in lines["name"].unique()}
    rows["clip"] = lines["name"].replace_strict(in_block, return_dtype=pl.Int32).to_numpy()
    rows["time"], rows["line"] = lines["time"].to_numpy(), lines["line"].to_numpy()
    rows["present"], rows["box"] = (lines["presence"] == "present").to_numpy(), lines.select(_BOX).to_numpy()
    return rows
