"""From text cells to typed rows. A faulty row is reported with its line, and keeps its frame if it can."""

from collections.abc import Collection

import polars as pl

from indexer.addresses import SECRET_REMEDY, URL_WITH_SECRET
from indexer.errors import UnreadableFile
from indexer.files import Files
from indexer.parsing.box_formats import BOX_COLUMNS
from indexer.parsing.cell_values import is_given, number, thousands_mark, truth, whole
from indexer.parsing.cells import Headings
from indexer.parsing.numbers import report_lines
from indexer.parsing.videos import VIDEO_SUFFIXES
from indexer.readers.table.namesakes import told_apart

BOX = ("box0", "box1", "box2", "box3")

FLAGS = ("occluded", "out_of_view", "truncated", "is_crowd", "present", "annotated")

_OPTIONAL = ("frame", "track", "visible", "visible_ratio", "category", "split", "mask_path", "description", *FLAGS)
HEADINGS = Headings(("sequence", "path"), (*_OPTIONAL, *(name for columns in BOX_COLUMNS for name in columns)))

_DIGITS = 24
_LOOKALIKES_REPORTED = 10
_PATHS = pl.col("path", "mask_path")
_IS_ALONE = pl.col("group").is_null()


def box_columns(columns: Collection[str], box_format: str | None, path: str) -> tuple[tuple[str, ...], str]:
    """Return the columns that hold the box, and their format."""
    found = {names: implied for names, implied in BOX_COLUMNS.items() if {*names} <= {*columns}}
    for names, implied in found.items():
        if box_format in (None, implied):
            return names, implied
    if box_format and (names := ("x", "y", "w", "h")) in found:
        return names, box_format
    if found:
        reason = f"its box columns contradict box_format={box_format}; rename them or leave out the option"
        raise UnreadableFile(path, "damaged_file", reason)
    raise UnreadableFile(path, "damaged_file", "it has no box columns; name them x1, y1, x2, y2 or x, y, w, h")


def checked_rows(files: Files, cells: pl.DataFrame, box: tuple[str, ...], path: str) -> pl.DataFrame:
    """Return the valid rows with typed columns, and report the others.

    They have every known column, `BOX` for the box, `has_box`, and `position` for the frame's place in its sequence.
    `cell` is the row's place in `cells`, `is_faulty` says that its box was lost, and `in_video` that it names a video.
    """
    given = cells.columns
    rows = _tidied(cells)
    if len(lines := rows.filter(pl.any_horizontal(_PATHS.str.contains(URL_WITH_SECRET)))["line"]):
        reason = f"its path is a URL with a user, a password, a port or a query; {SECRET_REMEDY}"
        raise UnreadableFile(path, "unsafe_path", reason, lines[0])

    def faults(is_faulty: pl.Expr, shown: str, expected: str) -> pl.Series:
        faulty = rows.select(is_faulty.fill_null(False)).to_series()
        report_lines(files, path, rows.filter(faulty).select("line", _text(shown)).rows(), expected)
        return faulty

    for name in ("sequence", "path"):
        is_unusable = pl.col(name).is_null() | pl.col(name).str.contains(r"[\x00-\x1f]")
        rows = rows.filter(~faults(is_unusable, name, f"a {name} on one line"))
    _report_lookalikes(files, rows, path)
    if "frame" not in given and rows["in_video"].any():
        reason = f"it names the video {rows.filter('in_video')['path'][0]} but has no column frame"
        raise UnreadableFile(path, "damaged_file", f"{reason}; add one, with each row's position in the video from 0")
    rows = told_apart(rows)
    # Work within each sequence is costly for a million of them, so those of one row share the `group` null.
    rows = rows.with_columns(group=pl.when(pl.col("sequence").is_duplicated()).then("sequence"))
    mark = thousands_mark(rows, (*box, "visible_ratio"))
    if "frame" in given:
        rows = rows.filter(~faults(whole("frame", mark).is_null(), "frame", "a whole number in frame"))
        rows = rows.with_columns(frame=whole("frame", mark))
        rows = rows.filter(~faults(pl.col("in_video") & (pl.col("frame") < 0), "frame", "a video's frame, from 0"))
        if rows["in_video"].any():
            is_second = pl.col("path") != pl.col("path").filter("in_video").first().over("sequence")
            rows = rows.filter(~faults(is_second, "path", "the one video file of this sequence"))
        is_other = pl.col("path") != pl.col("path").first().over("sequence", "frame")
        rows = rows.filter(~faults(is_other, "path", "the path that this frame has in an earlier row"))
    else:
        rows = rows.with_columns(ordered=pl.when(_IS_ALONE).then(pl.lit("")).otherwise("path"))
    order = pl.col("frame") if "frame" in given else pl.struct(_natural("ordered").alias("natural"), "ordered")
    rows = rows.with_columns(has_box=pl.any_horizontal(is_given(name) for name in box), position=order.rank("dense"))
    position = pl.col("position").rank("dense").over("group").cast(pl.Int64) - 1
    rows = rows.with_columns(position=pl.when(_IS_ALONE).then(0).otherwise(position), had_box="has_box")
    if rows["in_video"].any():
        rows = rows.with_columns(position=pl.when("in_video").then("frame").otherwise("position"))

    ratio = number("visible_ratio", mark)
    checks = [(name, number(name, mark), True, "a number, without a thousands mark,") for name in box] + [
        ("track", whole("track", mark), "track" in given, "a whole number"),
        ("visible", truth("visible"), False, "true or false"),
        ("visible_ratio", pl.when(ratio.is_between(0, 1) | ratio.is_nan()).then(ratio), False, "a number from 0 to 1"),
    ]
    for name, value, is_required, expected in checks:
        is_faulty = pl.col("has_box") & value.is_null() & (is_given(name) | is_required)
        faulty = faults(is_faulty, name, f"{expected} in {name}")
        rows = rows.with_columns(value.alias(name), has_box=pl.col("has_box") & ~faulty)
    if "track" not in given:
        rows = rows.with_columns(track=_implied_track())
    is_repeat = pl.col("has_box") & ~pl.struct("sequence", "track", "position", "has_box").is_first_distinct()
    repeats = faults(is_repeat, "path", "one box per track and frame (a track column tells objects apart)")
    rows = rows.with_columns(has_box=pl.col("has_box") & ~repeats, is_faulty=pl.col("had_box") & ~pl.col("has_box"))
    return rows.rename(dict(zip(box, BOX, strict=True)))


def _tidied(cells: pl.DataFrame) -> pl.DataFrame:
    rows = cells.with_columns(pl.exclude("line").str.strip_chars().replace("", None))
    rows = rows.with_columns(pl.lit(None, pl.String).alias(name) for name in _OPTIONAL if name not in cells.columns)
    return rows.with_row_index("cell").with_columns(
        _PATHS.str.replace("^S3://", "s3://").str.replace_all("\\", "/", literal=True).str.replace(r"^(\./+)+", ""),
        in_video=pl.col("path").str.contains(rf"(?i)\.({'|'.join(VIDEO_SUFFIXES)})$"),
    )


def _report_lookalikes(files: Files, rows: pl.DataFrame, path: str) -> None:
    """Warn of sequence names that nearly match. A slip in one row's name would otherwise split a video in silence."""
    plain = pl.col("sequence").str.normalize("NFKC").str.to_lowercase().str.strip_chars_end(".")
    names = rows.select("line", "sequence").unique("sequence", keep="first", maintain_order=True)
    names = names.filter(plain.is_duplicated())
    lookalikes = names.with_columns(earlier=pl.col("sequence").first().over(plain)).filter(~plain.is_first_distinct())
    for line, name, earlier in lookalikes.head(_LOOKALIKES_REPORTED).rows():
        message = f"{name!r} and {earlier!r} are read as two sequences; spell them alike if they are one"
        files.report("similar_names", message, path, line, "warning")


def _text(name: str) -> pl.Expr:
    return pl.col(name).cast(pl.String).fill_null("")


def _natural(name: str) -> pl.Expr:
    """Return a key that sorts `2.jpg` before `10.jpg`."""
    padded = pl.col(name).str.replace_all("[0-9]+", "0" * _DIGITS + "${0}")
    return padded.str.replace_all(f"0*([0-9]{{{_DIGITS}}})", "${1}")


def _implied_track() -> pl.Expr:
    """Return track ids for a table without any: a video has one object, and each box of a still is its own."""
    is_still = ~_IS_ALONE & ~pl.col("in_video") & (pl.col("position").max().over("group") == 0)
    return pl.when(is_still).then(pl.col("has_box").cast(pl.Int64).cum_sum().over("group") - 1).otherwise(0)
