"""The errors that a user can mend, and the record of one found in a dataset."""

from dataclasses import dataclass
from typing import Literal

Severity = Literal["error", "warning"]


class FramedexError(Exception):
    """A mistake in the input. The message gives the cause, the file and the remedy."""


class UnreadableFile(FramedexError):
    """A file that is missing, damaged or past a limit, so that trying again will not help."""

    def __init__(self, path: str, kind: str = "", reason: str = "", line: int | None = None) -> None:
        super().__init__(path, kind, reason, line)
        self.path, self.kind, self.reason, self.line = path, kind, reason, line

    def __str__(self) -> str:
        if not self.reason:  # A DataLoader rebuilds its workers' errors from their text alone.
            return self.path
        place = self.path if self.line is None else f"{self.path}, line {self.line}"
        return f"{place}: {self.reason}"


@dataclass(frozen=True)
class Problem:
    """A row of the `problems` table. `severity` is "error" if data was lost, and otherwise "warning"."""

    sequence: str | None
    path: str | None
    line: int | None
    kind: str
    severity: Severity
    message: str


def damaged_image(path: str, cause: str) -> UnreadableFile:
    """Return the error to raise for an image that cannot be decoded."""
    return UnreadableFile(path, "damaged_file", f"the image cannot be decoded ({cause}); fetch it again")
