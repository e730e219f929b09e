"""JSON and XML files, within the limits on memory, nesting and entities."""

import gc
import gzip
import io
import json
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any
from xml.etree.ElementTree import Element, ParseError, TreeBuilder

from defusedxml import DefusedXmlException, ElementTree

from indexer import limits
from indexer.errors import UnreadableFile
from indexer.files import Files
from indexer.parsing.json_records import loads_except_records
from indexer.parsing.text import decode

# What a JSON record of the wrong form raises.
RECORD_FAULTS = (AttributeError, KeyError, OverflowError, TypeError, ValueError)

# About how many bytes Python takes for the object, the list or the value that each mark brings.
_MEMORY_BY_MARK = {b"{": 184, b"[": 56, b",": 32}
_BLOCK_BYTES = 2**22


def read_json(files: Files, path: str) -> Any:
    """Read a JSON file. One that is missing, damaged or past a limit raises `UnreadableFile`."""
    return _parse_json(_json_text(files.read(path, limits.BYTES_PER_JSON_FILE), path), path)


def read_long_json(files: Files, path: str, key: str, owner: str) -> Any:
    """Read a JSON object, with the records in the list under `key` left unparsed, each beside its field `owner`."""
    check = partial(_check_depth, most=limits.NESTING_DEPTH - 2, path=path)
    text = _json_text(files.read(path, limits.BYTES_PER_JSON_FILE), path)
    return _parse_json(text, path, partial(loads_except_records, key=key, owner=owner, check=check))


def read_gzipped_json(files: Files, path: str) -> Any:
    limit, length, memory = limits.BYTES_PER_UNPACKED_JSON, 0, 0
    packed = files.read(path, limit)
    try:
        with gzip.GzipFile(fileobj=io.BytesIO(packed)) as file:
            while block := file.read(_BLOCK_BYTES):  # Nothing is kept until all of it is known to fit.
                length, memory = length + len(block), memory + _memory_of(block)
                if length > limit:
                    raise UnreadableFile(path, "over_limit", f"it unpacks to more than {limit:,} bytes; check the file")
                _check_memory(memory, limits.MEMORY_PER_UNPACKED_JSON, path)
        text = _json_text(gzip.decompress(packed), path)
    except (EOFError, OSError, zlib.error) as error:
        raise UnreadableFile(path, "damaged_file", f"it cannot be unpacked ({error}); fetch it again") from None
    return _parse_json(text, path)


def text(value: Any) -> str:
    """Return a JSON value that has to be a non-empty string. Any other is a ValueError."""
    if not isinstance(value, str) or not value:
        raise ValueError(f"{value!r:.30} is not a name")
    return storable(value)


def storable(value: Any) -> str:
    """Return the value as text. JSON can hold half a surrogate pair, which Parquet cannot, so that is a ValueError."""
    return str(value).encode().decode()


def cause_of(fault: Exception) -> str:
    """Return why a record could not be read, in words."""
    return f"it lacks {fault}" if isinstance(fault, KeyError) else str(fault)


def _json_text(data: bytes, path: str) -> str:
    _check_memory(_memory_of(data), max(limits.JSON_MEMORY_ON_TRUST, limits.JSON_MEMORY_PER_BYTE * len(data)), path)
    return decode(data, path)


def _memory_of(data: bytes) -> int:
    return sum(data.count(mark) * size for mark, size in _MEMORY_BY_MARK.items())


def _check_memory(memory: int, most: int, path: str) -> None:
    if memory > most:
        reason = f"its objects and lists are so many that they would take over {most:,} bytes of memory; check the file"
        raise UnreadableFile(path, "over_limit", reason)


def _parse_json(text: str, path: str, loads: Callable[[str], Any] = json.loads) -> Any:
    try:
        document = loads(text)
    except json.JSONDecodeError as error:
        reason = f"this is not valid JSON ({error.msg}); correct it or fetch it again"
        raise UnreadableFile(path, "damaged_file", reason, error.lineno) from None
    except ValueError:
        raise UnreadableFile(path, "over_limit", "the JSON holds a number of thousands of digits; check it") from None
    except RecursionError:
        raise _too_deep(path, "JSON") from None
    except MemoryError:
        reason = "parsing it takes more memory than this process may have; allow more, or split the file"
        raise UnreadableFile(path, "unreadable_file", reason) from None
    _check_depth(document, limits.NESTING_DEPTH, path)
    return document


def _check_depth(value: Any, most: int, path: str) -> None:
    level = [value]
    for _ in range(most):
        level = gc.get_referents(*level)  # The items of its lists and dicts, without a loop in Python over millions.
        if not level:
            return
    if any(isinstance(value, list | dict) for value in level):
        raise _too_deep(path, "JSON")


def read_xml(files: Files, path: str) -> Element:
    text = decode(files.read(path, limits.BYTES_PER_LINE), path)
    with _parsing_xml(path):
        root = ElementTree.fromstring(text.lstrip())
    level = [root]
    for _ in range(limits.NESTING_DEPTH):
        if not (level := [child for element in level for child in element]):
            return root
    raise _too_deep(path, "XML")


def read_long_xml(files: Files, path: str) -> Iterator[Element]:
    """Yield the children of an XML file's root one by one, so that the whole tree is never in memory."""
    data = decode(files.read(path), path).lstrip().encode()
    if data.count(b"<") > limits.TAGS_PER_XML_FILE:
        reason = f"it is past the limit of {limits.TAGS_PER_XML_FILE:,} tags; export it in parts"
        raise UnreadableFile(path, "over_limit", reason)
    parser, parents = ElementTree.XMLParser(target=TreeBuilder(), encoding="utf-8"), []
    with _parsing_xml(path):
        for event, element in ElementTree.iterparse(io.BytesIO(data), ("start", "end"), parser):
            if event == "start":
                parents.append(element)
                if len(parents) > limits.NESTING_DEPTH:
                    raise _too_deep(path, "XML")
                continue
            parents.pop()
            if len(parents) == 1:
                yield element
                parents[0].remove(element)


@contextmanager
def _parsing_xml(path: str) -> Iterator[None]:
    try:
        yield
    except ParseError as error:
        reason = f"this is not valid XML ({error}); correct it or fetch it again"
        raise UnreadableFile(path, "damaged_file", reason, error.position[0]) from None
    except DefusedXmlException:
        raise UnreadableFile(path, "over_limit", "XML entities are not allowed; remove them") from None


def _too_deep(path: str, language: str) -> UnreadableFile:
    reason = f"the {language} nests deeper than {limits.NESTING_DEPTH} levels; check it"
    return UnreadableFile(path, "over_limit", reason)
