"""JSON and XML files, within the limits on nesting and entities."""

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


def _parse_json(text: str, path: str) -> Any:
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        reason = f"this is not valid JSON ({error.msg}); correct it or fetch it again"
        raise UnreadableFile(path, "damaged_file", reason, error.lineno) from None
    except (RecursionError, ValueError):
        raise UnreadableFile(path, "over_limit", "the JSON nests too deeply or holds an endless number") from None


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
