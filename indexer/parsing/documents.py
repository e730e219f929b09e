"""JSON and XML files, within the limits on nesting and entities."""

import gzip
import io
import json
import zlib
from typing import Any
from xml.etree.ElementTree import Element, ParseError

import numpy as np
from defusedxml import DefusedXmlException, ElementTree

from indexer import limits
from indexer.errors import UnreadableFile
from indexer.files import Files
from indexer.parsing.text import decode

# What a JSON record of the wrong form raises.
RECORD_FAULTS = (AttributeError, KeyError, OverflowError, TypeError, ValueError)

_NO_STRUCTURE = bytes(set(range(256)) - set(b'[]{}"'))


def read_json(files: Files, path: str) -> Any:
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
    """A JSON value that has to be a name. Any other is a ValueError."""
    if not isinstance(value, str) or not value:
        raise ValueError(f"{value!r:.30} is not a name")
    return storable(value)


def storable(value: Any) -> str:
    """The value as text. JSON can hold half a surrogate pair, which Parquet cannot, so that is a ValueError."""
    return str(value).encode().decode()


def cause_of(fault: Exception) -> str:
    """Why a record could not be read, in words."""
    return f"it lacks {fault}" if isinstance(fault, KeyError) else str(fault)


def _parse_json(text: str, path: str) -> Any:
    if _json_depth(text) > limits.NESTING_DEPTH:
        raise UnreadableFile(path, "over_limit", f"the JSON nests deeper than {limits.NESTING_DEPTH} levels; check it")
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        reason = f"this is not valid JSON ({error.msg}); correct it or fetch it again"
        raise UnreadableFile(path, "damaged_file", reason, error.lineno) from None
    except ValueError:
        raise UnreadableFile(path, "over_limit", "the JSON holds a number of thousands of digits; check it") from None


def _json_depth(text: str) -> int:
    """From the brackets outside strings, which costs far less than walking the parsed values."""
    unescaped = text.encode().replace(b"\\\\", b"").replace(b'\\"', b"")
    marks = np.frombuffer(unescaped.translate(None, _NO_STRUCTURE), np.uint8)
    is_quote = marks == ord('"')
    brackets = marks[~(np.logical_xor.accumulate(is_quote) | is_quote)]
    steps = np.where((brackets == ord("[")) | (brackets == ord("{")), np.int8(1), np.int8(-1))
    return int(steps.cumsum(dtype=np.int32).max(initial=0))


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
    raise UnreadableFile(path, "over_limit", f"the XML nests deeper than {limits.NESTING_DEPTH} levels")
