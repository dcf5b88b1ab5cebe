"""Gives a service that is being measured its own CPUs, as it will have in production."""

import math
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from headroom_runtime.serve.startup import cpus

# Niceness. A database's many busy processes would otherwise keep the load from being sent on time.
_BEHIND_THE_LOAD = 15
_SESSION_PAUSE = 0.11  # seconds; Linux lets a user change one session in a tenth of a second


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

    def spare_cpus(self) -> int:
        """Those that are left when the service has its own, and the load has one."""
        usable = len({*self.service, *self.others}) or cpus.affinity()
        return max(usable - (len(self.service) or 1) - 1, 0)

    def keep_away(self, server: int, is_disposable: bool, cleanup: ExitStack) -> bool:
        """Gives a database the load's CPUs for now. False if it is another user's."""
        if not self.others:
            return True
        before = os.sched_getaffinity(server)
        try:
            _for_all(server, lambda pid: os.sched_setaffinity(pid, self.others))
        except PermissionError:
            return False
        cleanup.callback(_for_all, server, lambda pid: os.sched_setaffinity(pid, before))
        if is_disposable and self.others != self.service:  # only root could undo this
            priority = min(os.getpriority(os.PRIO_PROCESS, 0) + _BEHIND_THE_LOAD, 19)
            _for_all(server, lambda pid: os.setpriority(os.PRIO_PROCESS, pid, priority))
            cleanup.callback((stop := threading.Event()).set)
            threading.Thread(target=_lower_sessions, args=(server, stop), daemon=True).start()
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


def _lower_sessions(server: int, stop: threading.Event) -> None:
    """Linux may share a CPU among sessions first, and the server gives each process its own."""
    lowered: set[str] = set()
    while not stop.wait(_SESSION_PAUSE):
        with suppress(OSError):  # it is too soon, or a process has ended, or sessions do not count
            # Far cheaper than a scan, though some kernels lack it.
            children = Path(f"/proc/{server}/task/{server}/children").read_text().split()
            for pid in set(children) - lowered:
                Path(f"/proc/{pid}/autogroup").write_text(str(_BEHIND_THE_LOAD))
                lowered.add(pid)


def _for_all(server: int, change: Callable[[int], None]) -> None:
    """The server first, so that a process which it starts meanwhile inherits the change."""
    with suppress(ProcessLookupError):
        change(server)
    for status in Path("/proc").glob("[0-9]*/status"):
        with suppress(ProcessLookupError, FileNotFoundError, PermissionError):
            if f"\nPPid:\t{server}\n" in status.read_text(errors="replace"):
                change(int(status.parent.name))
