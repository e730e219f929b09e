"""How a reader divides a dataset into work."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from indexer.columns import Sequences
from indexer.files import Files
from indexer.records import Sequence


@dataclass(frozen=True)
class Job:
    """A piece of a dataset that can be read alone, in another process.

    A job with a `sequence` reads that one, which takes the job's `split` and `lists`; the build skips such a
    job when other splits are asked for. A job without one returns a list of sequences that carry their own.
    """

    sequence: str | None
    read: Callable[[Files], Sequence | list[Sequence] | Sequences]
    split: str | None = None
    lists: tuple[str, ...] = ()

    def columns(self, files: Files) -> Sequences:
        """Read the job, and return its sequences as columns."""
        found = self.read(files)
        return found if isinstance(found, Sequences) else Sequences.of(found if isinstance(found, list) else [found])

    def tried(self, files: Files) -> Sequences:
        """Read the job ahead of a build. A fault gives no sequences, and is left for the build to report."""
        try:
            return self.columns(files)
        except Exception:
            return Sequences.of([])


@dataclass(frozen=True)
class Part:
    """Jobs that are costly to find, such as those of a large JSON file. The build skips a part of another split."""

    jobs: Callable[[], Iterable[Job]]
    split: str | None = None
    lists: tuple[str, ...] = ()
