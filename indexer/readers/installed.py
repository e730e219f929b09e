"""Readers that other packages provide, through the entry-point group `framedex.readers`."""

from importlib.metadata import entry_points
from typing import Any

from indexer.errors import FramedexError
from indexer.facts import Facts

_GROUP = "framedex.readers"


def installed_formats() -> list[str]:
    return sorted(entry_points(group=_GROUP).names)


def load_reader(format: str) -> Any:
    entry = entry_points(group=_GROUP)[format]
    try:
        reader = entry.load()
    except Exception as error:  # Importing runs someone else's code.
        raise FramedexError(
            f"The reader {format} cannot be loaded from {entry.value} ({type(error).__name__}: {error}). "
            "Mend or reinstall its package."
        ) from error
    if not callable(getattr(reader, "scan", None)):
        raise FramedexError(f"The reader {format} in {entry.value} has no function scan(files). Add one.")
    if not isinstance(getattr(reader, "FACTS", Facts()), Facts):
        raise FramedexError(f"The reader {format} in {entry.value} has FACTS of another type. Use plugin.Facts.")
    return reader
