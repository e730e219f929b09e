"""Files of `key=value` lines that describe a sequence. The frames and labels can stand in for any of their values."""

import re

from indexer import limits
from indexer.errors import UnreadableFile
from indexer.files import Files
from indexer.parsing.text import read_lines

_SETTING = re.compile(r"([^=:]*)[=:](.*)")
_COMMENT = re.compile(r"\s[;#]")
_WHOLE = re.compile(r"\+?([0-9]{1,18})(?:\.0*)?")


class Settings:
    """Keys are in lower case. A missing file is empty, and a value that cannot be used is reported."""

    def __init__(self, files: Files, path: str) -> None:
        self._files, self._path = files, path
        self._entries: dict[str, tuple[int, str]] = {}
        try:
            lines = read_lines(files, path) if files.has(path) else []
        except UnreadableFile as error:
            files.report(error.kind, error.reason, path, error.line, severity="warning")
            return
        for number, line in enumerate(lines, 1):
            if (found := _SETTING.match(line)) and (value := _COMMENT.split(found[2])[0].strip().strip("\"'")):
                self._entries[found[1].strip().lower()] = number, value

    def text(self, key: str, default: str = "") -> str:
        return self._entries[key][1] if key in self._entries else default

    def count(self, key: str, most: int) -> int:
        """Return a setting that is a whole number, or 0 if the file does not give it."""
        if key not in self._entries:
            return 0
        if (found := _WHOLE.fullmatch(self.text(key))) and int(found[1]) <= most:
            return int(found[1])
        self.reject(key, f"a whole number up to the limit of {most:,}")
        return 0

    def size(self, width_key: str, height_key: str) -> tuple[int, int] | None:
        width = self.count(width_key, limits.PIXELS_PER_IMAGE)
        height = self.count(height_key, limits.PIXELS_PER_IMAGE // max(width, 1))
        return (width, height) if width and height else None

    def reject(self, key: str, expected: str) -> None:
        line, value = self._entries[key]
        message = f"{key} is ignored: expected {expected}, found {value[:60]!r}; correct the line"
        self._files.report("bad_line", message, self._path, line, severity="warning")
