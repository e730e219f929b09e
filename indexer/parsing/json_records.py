"""Parsing a JSON object whose one long list is too large to hold as objects, and too slow to parse in one process."""

import json
import re
from collections.abc import Callable, Iterator
from typing import Any

Unparsed = tuple[int | str | None, str]  # A record's owner, if that is a whole number or text, and its own JSON.

_NEXT_MARK = re.compile(r"[ \t\n\r]*(.?)[ \t\n\r]*", re.DOTALL)
_WHOLE_VALUE = re.compile(r'"[^"]*"\s*:\s*(0|[1-9][0-9]{0,17})\s*[,}]')
_FEW_LISTS = 16  # So many cannot nest too deep.


def loads_except_records(text: str, key: str, owner: str, check: Callable[[Any], None]) -> Any:
    """Parse as `json.loads` does, but leave each record in the list under `key` as an `Unparsed`.

    `owner` is the records' field to give beside the text. A plain record is only skimmed for it, so a fault within
    shows when the caller parses that. Any other is parsed here to find its end, and passed to `check`.
    """
    cursor, document = _Cursor(text), {}
    if not cursor.takes("{"):
        return json.loads(text)
    for _ in cursor.entries("}"):
        name = cursor.name()
        is_long = name == key and cursor.takes("[")
        document[name] = list(cursor.records(owner, check)) if is_long else cursor.value()
    cursor.expect("", "Extra data")
    return document


def _is_plain(record: str) -> bool:
    """Return whether text that ends at its first closing brace is a whole object, with no objects or escapes inside."""
    return (
        record.rfind("{") == 0 and "\\" not in record and record.count('"') % 2 == 0 and record.count("[") <= _FEW_LISTS
    )


class _Cursor:
    """A place in the text. It steps over the punctuation between values, and leaves the values to `json`."""

    def __init__(self, text: str) -> None:
        self._text, self._at, self._decode = text, 0, json.JSONDecoder().raw_decode

    def takes(self, mark: str) -> bool:
        """Step over white space, and over `mark` if it comes next. An empty mark is the end of the text."""
        if mark == "," and self._text.startswith(",{", self._at):  # This is met a million times.
            self._at += 1
            return True
        found = _NEXT_MARK.match(self._text, self._at)
        assert found
        self._at = found.end() if found[1] == mark else found.start(1)
        return found[1] == mark

    def expect(self, mark: str, complaint: str) -> None:
        if not self.takes(mark):
            raise json.JSONDecodeError(complaint, self._text, self._at)

    def value(self) -> Any:
        value, self._at = self._decode(self._text, self._at)
        return value

    def name(self) -> str:
        if not self._text.startswith('"', self._at):
            raise json.JSONDecodeError("Expecting property name enclosed in double quotes", self._text, self._at)
        name = self.value()
        self.expect(":", "Expecting ':' delimiter")
        return name

    def records(self, owner: str, check: Callable[[Any], None]) -> Iterator[Unparsed]:
        text, name = self._text, f'"{owner}"'
        for _ in self.entries("]"):
            start = self._at
            own = text[start : text.find("}", start) + 1] if text.startswith("{", start) else ""
            if _is_plain(own) and (found := _WHOLE_VALUE.match(own, max(own.rfind(name), 0))):
                self._at += len(own)
                yield int(found[1]), own
            else:
                check(record := self.value())
                named = record.get(owner) if isinstance(record, dict) else None
                yield named if isinstance(named, int | str) else None, text[start : self._at]

    def entries(self, closing: str) -> Iterator[None]:
        """Stop before each entry of an open list or object, for the caller to read it."""
        if not self.takes(closing):
            yield
            while self.takes(","):
                yield
            self.expect(closing, "Expecting ',' delimiter")
