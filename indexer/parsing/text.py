"""Text files: UTF-8, with or without a byte order mark, and with any line ending."""

from indexer import limits
from indexer.errors import UnreadableFile
from indexer.files import Files

ENCODING = "utf-8-sig"


def decode(data: bytes, path: str) -> str:
    try:
        return without_blanks(data.decode(ENCODING), path)
    except UnicodeDecodeError as error:
        raise not_utf_8(path, data.count(b"\n", 0, error.start) + 1) from None


def not_utf_8(path: str, line: int | None = None) -> UnreadableFile:
    return UnreadableFile(path, "damaged_file", "this is not UTF-8 text; save it as UTF-8, or fetch it again", line)


def without_blanks(text: str, path: str) -> str:
    """Return the text, unless it holds zero bytes, as UTF-16 and half-downloaded files do."""
    if "\0" in text:
        reason = "it holds zero bytes, so it is UTF-16 or partly blanked; save it as UTF-8, or fetch it again"
        raise UnreadableFile(path, "damaged_file", reason)
    return text


def ascii_of(head: bytes) -> str:
    """Return the ASCII in a file's first bytes. Detection then knows a file in any encoding, and reading names that."""
    return head.replace(b"\0", b"").decode("ascii", errors="ignore")


def read_lines(files: Files, path: str) -> list[str]:
    """Read a text file's lines, without their endings. Blank ones stay, except at the end, so line numbers hold."""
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


def optional_lines(files: Files, path: str) -> list[str]:
    """Read the lines of a file that a sequence can do without. One that cannot be read is reported, and gives none."""
    try:
        return read_lines(files, path) if files.has(path) else []
    except UnreadableFile as error:
        files.report_unreadable(error)
        return []


def read_names(files: Files, path: str) -> list[str]:
    """Return the distinct entries of a file that lists one per line."""
    names = (line.strip(' \t,;"') for line in read_lines(files, path))
    return list(dict.fromkeys(name for name in names if name))
