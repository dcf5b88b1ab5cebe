"""How much CPU and memory this process can really use. `os` sees the whole host."""

import os
import resource
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

from headroom_runtime.plan import Machine


def machine() -> Machine:
    files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    open_files = 2**20 if files == resource.RLIM_INFINITY else files
    return Machine(affinity(), cgroup_quota(), open_files, os.isatty(1), memory())


def affinity() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def cgroup_quota(root: Path = Path("/")) -> float | None:
    """The tightest CPU quota on this process's cgroup or any above it, in CPUs."""
    return min(filter(None, map(_quota, _cgroup_folders(root, "cpu"))), default=None)


def memory(root: Path = Path("/")) -> int:
    limits = [os.sysconf("SC_PHYS_PAGES") * resource.getpagesize()]
    for folder in _cgroup_folders(root, "memory"):
        for name in ("memory.max", "memory.limit_in_bytes"):
            with suppress(OSError, ValueError):  # it may say "max"
                limits.append(int((folder / name).read_text()))
    return min(limits)


def _cgroup_folders(root: Path, controller: str) -> Iterator[Path]:
    if not (root / "proc/self/cgroup").exists():  # not Linux
        return
    groups: dict[str, PurePosixPath] = {}
    for line in (root / "proc/self/cgroup").read_text().splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            groups["cgroup" if controllers else "cgroup2"] = PurePosixPath(path)
    for line in (root / "proc/self/mountinfo").read_text(errors="replace").splitlines():
        words = line.split(" ")
        mounted, mount_point, kind, options = words[3], words[4], words[-3], words[-1]
        if kind not in groups or (kind == "cgroup" and controller not in options.split(",")):
            continue
        # A container often has only its own part of the tree mounted.
        group = groups[kind]
        inside = group.relative_to(mounted) if group.is_relative_to(mounted) else PurePosixPath()
        for part in (inside, *inside.parents):
            yield root / mount_point.lstrip("/") / part


def _quota(folder: Path) -> float | None:
    for names in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
        try:
            quota, period = " ".join((folder / name).read_text() for name in names).split()
        except (OSError, ValueError):
            continue
        return int(quota) / int(period) if quota.isdigit() else None  # else "max" or -1
    return None
