"""JSON and XML files, within the limits on nesting and entities."""

import gc
import gzip
import io
import json
import zlib
from typing import Any
from xml.etree.ElementTree import Element, ParseError

from defusedxml import DefusedXmlException, ElementTree

from indexer import limits
from indexer.errors import UnreadableFile
from indexer.files import Files
from indexer.parsing.text import decode

# What a JSON record of the wrong form raises.
RECORD_FAULTS = (AttributeError, KeyError, OverflowError, TypeError, ValueError)


def read_json(files: Files, path: str) -> Any:
    """Read a JSON file. One that is missing, damaged or past a limit raises `UnreadableFile`."""
    return _parse_json(decode(files.read(path, limits.BYTES_PER_JSON_FILE), path), path)


def read_gzipped_json(files: Files, path: str) -> Any:
    limit = limits.BYTES_PER_UNPACKED_JSON
    packed = files.read(path, limit)
    try:
        with gzip.GzipFile(fileobj=io.BytesIO(packed)) as file:
            if file.seek(limit + 1) > limit:  # Seeking unpacks without keeping anything.
                raise UnreadableFile(path, "over_limit", f"it unpacks to more than {limit:,} bytes; check the file")
        data = gzip.decompress(packed)
    except (EOFError, OSError, zlib.error) as error:
        raise UnreadableFile(path, "damaged_file", f"it cannot be unpacked ({error}); fetch it again") from None
    return _parse_json(decode(data, path), path)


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


def _parse_json(text: str, path: str) -> Any:
    try:
        document = json.loads(text)
    except json.JSONDecodeError as error:
        reason = f"this is not valid JSON ({error.msg}); correct it or fetch it again"
        raise UnreadableFile(path, "damaged_file", reason, error.lineno) from None
    except ValueError:
        raise UnreadableFile(path, "over_limit", "the JSON holds a number of thousands of digits; check it") from None
    except RecursionError:
        raise _too_deep(path, "JSON") from None
    level = [document]
    for _ in range(limits.NESTING_DEPTH):
        level = gc.get_referents(*level)  # The items of its lists and dicts, without a loop in Python over millions.
    if any(isinstance(value, list | dict) for value in level):
        raise _too_deep(path, "JSON")
    return document


def read_xml(files: Files, path: str) -> Element:
    text = decode(files.read(path, limits.BYTES_PER_LINE), path)
    try:
        root = ElementTree.fromstring(text.lstrip())
    except ParseError as error:
        reason = f"this is not valid XML ({error}); correct it or fetch it again"
        raise UnreadableFile(path, "damaged_file", reason, error.position[0]) from None
    except DefusedXmlException:
        raise UnreadableFile(path, "over_limit", "XML entities are not allowed; remove them") from None
    level = [root]
    for _ in range(limits.NESTING_DEPTH):
        if not (level := [child for element in level for child in element]):
            return root
    raise _too_deep(path, "XML")


def _too_deep(path: str, language: str) -> UnreadableFile:
    reason = f"the {language} nests deeper than {limits.NESTING_DEPTH} levels; check it"
    return UnreadableFile(path, "over_limit", reason)
