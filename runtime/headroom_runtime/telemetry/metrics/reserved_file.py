"""prometheus_client's file of values, made safe on a full disk.

Its files are sparse and mapped into memory, where a write that finds no room is a SIGBUS that ends
the worker. So room is taken first, with an ordinary write, which can fail in an ordinary way.
"""

import errno
import logging
import os
import sys
import threading
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from prometheus_client.mmap_dict import MmapedDict

RESERVE = 2**17  # about fifty more series of the request histogram
ENTRY_OVERHEAD = 40


@cache
def _warn_once(problem: str | None) -> None:
    logging.getLogger("worker").warning("new metric series cannot be stored in TMPDIR: %s", problem)


class ReservedFile:
    def __init__(self, path: str | Path) -> None:
        self.path = path
        self.values: Any = None
        self.keys: set[str] = set()
        self.growing = threading.RLock()

    def reserve(self, size: int = 0) -> None:
        """Raises OSError unless there is room for an entry whose key is this long."""
        try:
            with os.fdopen(os.open(self.path, os.O_CREAT | os.O_RDWR, 0o600), "r+b", 0) as file:
                used = int.from_bytes(file.read(4), sys.byteorder)
                if os.pwrite(file.fileno(), bytes(size + RESERVE), used) < size + ENTRY_OVERHEAD:
                    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            self.values = self.values or MmapedDict(self.path)  # type: ignore[no-untyped-call]
        except OSError as error:
            _warn_once(error.strerror)
            raise

    def cell(self, key: str) -> "memoryview[float]":
        self._add(key)
        start = self.values._positions[key]
        return memoryview(self.values._m)[start : start + 8].cast("d")

    def read_value(self, key: str) -> tuple[float, float]:
        with suppress(OSError):
            self._add(key)
        return self.values.read_value(key) if key in self.keys else (0.0, 0.0)

    def write_value(self, key: str, value: float, timestamp: float) -> None:
        """The caller keeps its total, so nothing is lost if there is room by its next write."""
        try:
            self._add(key)
        except OSError:
            return
        self.values.write_value(key, value, timestamp)

    def close(self) -> None:
        if self.values:
            self.values.close()

    def _add(self, key: str) -> None:
        if key not in self.keys:
            with self.growing:
                self.reserve(len(key.encode()))
                self.values.read_value(key)
            self.keys.add(key)
