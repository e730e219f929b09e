"""Text files as people save them: any common encoding and line ending."""

import codecs

from indexer import limits
from indexer.errors import UnreadableFile
from indexer.files import Files


def decode(data: bytes, path: str) -> str:
    try:
        text = data.decode(encoding_of(data))
    except UnicodeDecodeError:
        text = data.decode("cp1252", errors="replace")
    if "\0" in text:
        raise UnreadableFile(path, "damaged_file", "this is not text, or is partly blanked; fetch it again")
    return text


def encoding_of(data: bytes) -> str:
    if data.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
        return "utf-32"
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16"
    if data[:4].count(0) == 2:  # ASCII characters in UTF-16, without the mark.
        return "utf-16-be" if data[0] == 0 else "utf-16-le"
    return "utf-8-sig"


def read_lines(files: Files, path: str) -> list[str]:
    """The lines without their endings. Blank ones stay, except at the end, so positions never slide."""
    text = decode(files.read(path), path).rstrip(" \t\r\n\x1a")
    if "\r" in text:
        text = text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")
    if text.count("\n") >= limits.LINES_PER_TEXT_FILE:
        reason = f"it is past the limit of {limits.LINES_PER_TEXT_FILE:,} lines; check the file"
        raise UnreadableFile(path, "over_limit", reason)
    lines = text.split("\n") if text else []
    if len(text) > limits.BYTES_PER_LINE:
        for number, line in enumerate(lines, 1):
            if len(line) > limits.BYTES_PER_LINE:
                reason = f"the line is past the limit of {limits.BYTES_PER_LINE:,} bytes; check the file"
                raise UnreadableFile(path, "over_limit", reason, number)
    return lines


def read_names(files: Files, path: str) -> list[str]:
    """The distinct entries of a file that lists one per line."""
    names = (line.strip(' \t,;"') for line in read_lines(files, path))
    return list(dict.fromkeys(name for name in names if name))
