"""Counters of the time and bytes that the current thread has spent on files. Subtract two readings to measure."""

import threading


class _Effort(threading.local):
    reading_s = 0.0
    decoding_s = 0.0
    bytes_read = 0
    files_opened = 0


effort = _Effort()
