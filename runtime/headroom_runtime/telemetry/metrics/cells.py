"""The numbers in a worker's own metric files, in shared memory: counting is `cell[0] += 1`."""

import os
from functools import cache
from typing import TypeAlias

from prometheus_client import values
from prometheus_client.mmap_dict import mmap_key

from headroom_runtime.rundir import RunDir
from headroom_runtime.telemetry.metrics.files import claim
from headroom_runtime.telemetry.metrics.reserved_file import ReservedFile

Cell: TypeAlias = "memoryview[float]"
KINDS = ("histogram", "counter", "gauge_livesum", "gauge_livemax")


def unshared_cell() -> Cell:
    return memoryview(bytearray(8)).cast("d")


class Cells:
    def __init__(self) -> None:
        folder = RunDir.inherited().metrics
        self.name = name = claim(folder)
        self.files = {kind: ReservedFile(folder / f"{kind}_http_{name}.db") for kind in KINDS}

    def share_with_the_app(self) -> None:
        """Its files get this worker's name too, except in a process that it forks."""
        pid = os.getpid()
        values.ValueClass = values.MultiProcessValue(  # type: ignore[no-untyped-call]
            lambda: self.name if os.getpid() == pid else os.getpid()
        )
        values.MmapedDict = ReservedFile  # type: ignore[attr-defined,assignment]

    def cell(self, kind: str, name: str, suffix: str, meaning: str, /, **labels: str) -> Cell:
        """Raises OSError on a full disk."""
        key = mmap_key(name, name + suffix, [*labels], [*labels.values()], meaning)
        return self.files[kind].cell(key)

    def gauge(self, name: str, meaning: str) -> Cell:
        try:
            return self.cell("gauge_livesum", name, "", meaning)
        except OSError:  # nobody else sees it
            return unshared_cell()


_cells_of = cache(lambda _pid: Cells())


def worker_cells() -> Cells:
    """This process's. The worker and its database pool write to the same files."""
    return _cells_of(os.getpid())
