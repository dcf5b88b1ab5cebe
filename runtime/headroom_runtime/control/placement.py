"""Gives a service that is being measured its own CPUs, as it will have in production."""

import math
import os
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from headroom_runtime.serve.startup import cpus


@dataclass(frozen=True)
class Placement:
    """With no CPUs named, nothing is pinned."""

    service: list[int] = field(default_factory=list)
    others: list[int] = field(default_factory=list)
    caveat: str | None = None

    @contextmanager
    def for_service(self) -> Iterator[None]:
        """What starts in the block gets the service's CPUs, and all that follows gets the rest."""
        if self.service:
            os.sched_setaffinity(0, self.service)
        yield
        if self.others:
            os.sched_setaffinity(0, self.others)

    def keep_away(self, server: int, cleanup: ExitStack) -> bool:
        """Gives a database the other CPUs for now. False if it is another user's."""
        if self.others:
            before = os.sched_getaffinity(server)
            try:
                _pin_with_children(server, self.others)
            except PermissionError:
                return False
            cleanup.callback(_pin_with_children, server, before)
        return True


def divide_cpus(wanted: float) -> Placement:
    try:
        usable = sorted(os.sched_getaffinity(0))
        os.sched_setaffinity(0, usable)
    except (AttributeError, OSError):
        return Placement(
            caveat="CPUs cannot be pinned on this system, so the service was not held to "
            f"APP_CPUS={wanted:g} and shared them with the load; measure on Linux before you deploy"
        )
    count = min(math.ceil(wanted), len(usable))
    others, service = usable[:-count], usable[-count:]
    caveat = None
    if (room := min(len(usable), cpus.cgroup_quota() or math.inf)) <= count:
        caveat = (
            f"APP_CPUS is {wanted:g} and this machine has {room:g}, so the service shared its CPUs "
            "with the load; a replica that has them to itself may hold more"
        )
    elif count != wanted:
        caveat = f"only whole CPUs can be pinned, so APP_CPUS={wanted:g} was measured as {count}"
    return Placement(service, others or service, caveat)


def _pin_with_children(server: int, allowed: Collection[int]) -> None:
    """The server first, so that a process which it starts meanwhile inherits its CPUs."""
    with suppress(ProcessLookupError):
        os.sched_setaffinity(server, allowed)
    for status in Path("/proc").glob("[0-9]*/status"):
        with suppress(OSError):
            if f"\nPPid:\t{server}\n".encode() in status.read_bytes():
                os.sched_setaffinity(int(status.parent.name), allowed)
