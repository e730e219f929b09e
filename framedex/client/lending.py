"""The child's end of the pipes. On Linux it lends its memory to the pipe, so that a batch is copied only once."""

import ctypes
import os
import sys
from typing import Any

import numpy as np

from framedex.client.framedex_client import Pipes


class LendingPipes(Pipes):
    """Lent memory must not change until the client has read it, and the client's next request shows that it has."""

    def __init__(self, reads: int, writes: int) -> None:
        super().__init__(reads, writes, lambda: True)
        self._lent: list[bytes | memoryview] = []
        self._libc = ctypes.CDLL(None) if sys.platform == "linux" else None

    def receive(self, *arguments: Any) -> Any:
        request = super().receive(*arguments)
        self._lent.clear()
        return request

    def write(self, *parts: bytes | memoryview) -> None:
        self._lent += parts
        super().write(*parts)

    def _write_some(self, descriptor: int, buffers: list[memoryview]) -> int:
        if self._libc:
            spans = np.array([(np.asarray(each).ctypes.data, len(each)) for each in buffers], np.uintp)
            if (
                count := self._libc.vmsplice(
                    descriptor, spans.ctypes, ctypes.c_size_t(len(spans)), os.SPLICE_F_NONBLOCK
                )
            ) > 0:
                return count
        return super()._write_some(descriptor, buffers)  # Some sandboxes forbid lending. Any other fault comes again.
