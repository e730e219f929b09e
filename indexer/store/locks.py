"""Admitting one writer at a time, and keeping a generation that is open from being deleted."""

import errno
import fcntl
import os
import weakref
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import SoftFileLock, Timeout

from indexer.errors import FramedexError
from indexer.store.layout import MANIFEST

_NO_LOCKS = (errno.ENOLCK, errno.EOPNOTSUPP, errno.ENOSYS)


@contextmanager
def exclusive(lock: Path, busy: str) -> Iterator[None]:
    """Hold a lock during the block. If another process has it, raise an error that starts with the sentence `busy`."""
    with ExitStack() as held:
        file, marker = held.enter_context(lock.open("ab")), lock.with_name(f"{lock.name}.held")
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            held.callback(fcntl.flock, file, fcntl.LOCK_UN)  # A forked child would keep it otherwise.
        except BlockingIOError:
            raise FramedexError(f"{busy} Try again when that ends.") from None
        except OSError as error:
            if error.errno not in _NO_LOCKS:
                raise
            try:  # On a file system without locks, a file says that the lock is held, and a kill leaves it behind.
                held.enter_context(SoftFileLock(marker, timeout=0))
            except Timeout:
                raise FramedexError(f"{busy} Try again when that ends. If it was killed, delete {marker}.") from None
        yield


class Hold:
    """A shared lock on a generation, which keeps it from being pruned for as long as this object lives."""

    def __init__(self, generation: Path) -> None:
        self._generation = generation
        with suppress(OSError):  # Some file systems have no locks, and a missing manifest is named when it is read.
            descriptor = os.open(generation / MANIFEST, os.O_RDONLY)
            weakref.finalize(self, os.close, descriptor)
            fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)

    def __reduce__(self) -> tuple[type, tuple[Path]]:
        return Hold, (self._generation,)


@contextmanager
def unheld(generation: Path) -> Iterator[bool]:
    """Yield whether no process has a `Hold` on the generation. None can get one during the block."""
    # NFS locks a file for one holder alone only if it is open for writing. Nothing is written.
    with (generation / MANIFEST).open("ab") as manifest:
        is_free = True
        try:
            fcntl.flock(manifest, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:  # Any other error means that this file system has no locks.
            is_free = not isinstance(error, BlockingIOError)
        yield is_free
