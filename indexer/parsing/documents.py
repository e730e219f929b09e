"""JSON and XML files, within the limits on nesting and entities."""

import json
from typing import Any
from xml.etree.ElementTree import Element, ParseError

from defusedxml import DefusedXmlException, ElementTree

from indexer import limits
from indexer.errors import UnreadableFile
from indexer.files import Files
from indexer.parsing.text import decode


def read_json(files: Files, path: str) -> Any:
    text = decode(files.read(path, limits.BYTES_PER_JSON_FILE), path)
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
