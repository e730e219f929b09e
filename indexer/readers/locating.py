"""From a source as the user names it to its format and its root."""

import inspect
from pathlib import Path, PurePath

import polars as pl

from indexer.errors import FramedexError
from indexer.media import zips
from indexer.media.video_names import is_video
from indexer.readers import Located, known_formats, reader_for
from indexer.readers.advice import nearby_root, root_advice, specific_formats
from indexer.readers.detection import detect_file, detect_folder, roots_within
from indexer.readers.look_alikes import resemblance
from indexer.source import Source, parse_source

Place = tuple[str, Path, Path | None]  # a format, a root, and the file to start from if there is one


def locate(source: str | Path | Source | pl.DataFrame) -> Located:
    if isinstance(source, pl.DataFrame):
        source = Source(".", table=source)
    if not isinstance(source, Source):
        source = parse_source(source, known_formats()) if isinstance(source, str) else Source(source)
    if source.format:
        reader_for(source.format)
    path = Path(source.path).expanduser().absolute()
    options = {key: str(value) if isinstance(value, PurePath) else value for key, value in source.options.items()}
    if source.table is not None:
        (format, root, file), options["in_memory"] = _locate_folder(path.resolve(), "table"), True
    elif options.get("in_memory"):
        raise FramedexError(f"{source.name or source.format} came from a DataFrame. Give it to indexer.build again.")
    elif source.format and "file" in options and zips.is_folder(path):  # It was located before.
        format, root, file = source.format, _resolved(path), None
    elif path.is_file() or (zips.zip_around(str(path)) and zips.exists(path) and not zips.is_folder(path)):
        format, root, file = _locate_file(_resolved(path), source.format)
    else:
        format, root, file = _locate_folder(path.resolve(), source.format)
    if file:
        options["file"] = file.relative_to(root).as_posix()
    lists = {name: None if path is None else Path(path).expanduser().resolve() for name, path in source.lists.items()}
    located = Located(source.name or format, format, root, lists, options, source.table)
    _check_options(located)
    return located


def _resolved(path: Path) -> Path:
    """Follow the links in a path, but for a file's own, since its name and its neighbours matter."""
    return path.resolve() if path.is_dir() else path.parent.resolve() / path.name


def _locate_file(file: Path, format: str | None) -> Place:
    if _is_zip_with_videos(file):  # No tool's export holds its video, so this is a whole dataset.
        return _locate_folder(file, format)
    if found := detect_file(file, [format] if format else known_formats()):
        return *found, file
    if zips.is_zip(file):
        return _locate_folder(file, format)
    if format and hasattr(reader_for(format), "root_of"):
        return format, file.parent, file
    raise FramedexError(f"{file}: this is no file that {format or 'any format'} starts from. Give the dataset's root.")


def _is_zip_with_videos(file: Path) -> bool:
    found = zips.find_member(f"{file}/") if zips.is_zip(file) else None
    return found is not None and any(map(is_video, found[0].spans))


def _locate_folder(root: Path, format: str | None) -> Place:
    if not zips.is_folder(root):
        raise FramedexError(f"{root}: there is no such folder. Give the dataset's root.")
    roots, formats = roots_within(root), [format] if format else known_formats()
    if format and len(roots) == 1:
        return format, root, None
    if found := detect_folder(roots, formats):
        # A published dataset that is given a level off would pass for a folder, and lose its flags and splits.
        if not format and found[0] == "folder" and (advice := nearby_root(root, specific_formats())):
            raise FramedexError(f"{root}: this is not a dataset's root. {advice}, or folder:{root} for plain folders.")
        return *found, None
    if format:
        return format, roots[0], None
    raise FramedexError(f"{root}: the format is not recognised. {root_advice(root) or resemblance(roots[0])}")


def _check_options(source: Located) -> None:
    format, known = source.format, list(inspect.signature(source.reader.scan).parameters)[1:]
    for name in source.options:
        if name not in known:
            raise FramedexError(f"{format} has no option {name!r}. Its options are: {', '.join(known) or 'none'}.")
