"""The numbers in a worker's own metric files, in shared memory: counting is `cell[0] += 1`."""

import os
from functools import cache
from typing import TypeAlias

from prometheus_client import values
from prometheus_client.mmap_dict import mmap_key

from headroom_runtime.rundir import RunDir
from headroom_runtime.telemetry.heap import instances
from headroom_runtime.telemetry.metrics.files import claim
from headroom_runtime.telemetry.metrics.reserved_file import ReservedFile

Cell: TypeAlias = "memoryview[float]"
KINDS = ("histogram", "counter", "gauge_livesum", "gauge_livemax")
_names: dict[int, str] = {}  # of each process's files


def unshared_cell() -> Cell:
    return memoryview(bytearray(8)).cast("d")


class Cells:
    def __init__(self) -> None:
        folder = RunDir.inherited().metrics
        _names[os.getpid()] = name = claim(folder)
        self.files = {kind: ReservedFile(folder / f"{kind}_http_{name}.db") for kind in KINDS}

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


@cache  # a preloaded worker keeps the master's class, as two would write over each other
def share_with_the_app() -> None:
    """Its files get the worker's name too, except in a process that it forks."""
    values.ValueClass = values.MultiProcessValue(  # type: ignore[no-untyped-call]
        lambda: _names.get(os.getpid(), os.getpid())
    )
    values.MmapedDict = ReservedFile  # type: ignore[attr-defined,assignment]


class ImportedGauges:
    """What a preloaded app's import has set. prometheus_client starts a forked process at zero."""

    def __init__(self) -> None:
        self.readings = [
            (each, each.get(), each._timestamp)
            for each in instances("prometheus_client.values", "ValueClass")
            if each._params[0] == "gauge"
        ]

    def restore(self) -> None:
        for value, reading, timestamp in self.readings:
            value.set(reading, timestamp)

    def leave_to_workers(self) -> None:
        """In the master, which would otherwise count as one more."""
        for mode in ("live*", "all"):
            for path in RunDir.inherited().metrics.glob(f"gauge_{mode}_{_names[os.getpid()]}.db"):
                path.unlink(missing_ok=True)
