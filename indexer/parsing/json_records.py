"""Parsing a JSON object whose one long list is too large to hold as Python objects."""

import json
import re
from collections.abc import Callable, Iterator
from typing import Any

_NEXT_MARK = re.compile(r"[ \t\n\r]*(.?)[ \t\n\r]*", re.DOTALL)


def loads_shrinking(text: str, key: str, shrink: Callable[[Any], Any]) -> Any:
    """Parse as `json.loads` does, but replace each record in the list under `key` by `shrink(record)` as it is met."""
    cursor, document = _Cursor(text), {}
    if not cursor.takes("{"):
        return json.loads(text)
    for _ in cursor.entries("}"):
        name = cursor.name()
        is_long = name == key and cursor.takes("[")
        document[name] = [shrink(cursor.value()) for _ in cursor.entries("]")] if is_long else cursor.value()
    cursor.expect("", "Extra data")
    return document


class _Cursor:
    """A place in the text. It steps over the punctuation between values, and leaves the values to `json`."""

    def __init__(self, text: str) -> None:
        self._text, self._at, self._decode = text, 0, json.JSONDecoder().raw_decode

    def takes(self, mark: str) -> bool:
        """Step over white space, and over `mark` if it comes next. An empty mark is the end of the text."""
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

    def entries(self, closing: str) -> Iterator[None]:
        """Stop before each entry of an open list or object, for the caller to read it."""
        if not self.takes(closing):
            yield
            while self.takes(","):
                yield
            self.expect(closing, "Expecting ',' delimiter")
