"""Log each hazard that a worker has, with the setting that avoids it.

`adopt` reads the key `hazards` of these lines, which gives each name with where it was found.
"""

import json
import logging
import os
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from headroom_runtime.plan import Plan
from headroom_runtime.worker.app.hazards import known, schedulers, secret_keys

log = logging.getLogger("worker")

WORKERS_COMPARED = 2


class HazardWatch:
    """Looks at the start. A driver is often imported late, so it goes on looking for those."""

    def __init__(self, plan: Plan, slot: int, folder: Path) -> None:
        self.drivers: list[known.Hazard] = []
        self.modules = len(sys.modules)
        if slot < WORKERS_COMPARED <= plan.workers:
            _compare_with_another_worker(folder)
        if slot:  # one line in the log is enough
            return
        if plan.worker_model == "gevent":
            found = _warn_of_gevent(known.UNDER_GEVENT)
            self.drivers = [each for each in known.DRIVERS if each not in found]
        for hazard in _loaded(known.ON_SEVERAL_WORKERS):
            _report(hazard, is_avoided=plan.workers == 1)
        if plan.workers == 1 and (running := _attempt(schedulers.running)):
            _report(known.SCHEDULER, ", ".join(running), is_avoided=True)

    def look(self) -> None:
        if self.drivers and self.modules != len(sys.modules):
            self.modules, found = len(sys.modules), _warn_of_gevent(self.drivers)
            self.drivers = [each for each in self.drivers if each not in found]


def _attempt(look: Callable[[], Any]) -> Any:
    try:
        return look()
    except Exception:  # the library may be half imported, or unlike any we know
        log.debug("cannot check the app for a hazard", exc_info=True)
        return None


def _loaded(hazards: list[known.Hazard]) -> list[known.Hazard]:
    return [hazard for hazard in hazards if _attempt(hazard.is_loaded)]


def _warn_of_gevent(hazards: list[known.Hazard]) -> list[known.Hazard]:
    if found := _loaded(hazards):
        harms, extra = "; ".join(x.harm for x in found), {"hazards": {x.name: "" for x in found}}
        log.warning("%s: set %s=%s", harms, *known.THREADS, extra=extra)
    return found


def _report(hazard: known.Hazard, where: str = "", is_avoided: bool = False) -> None:
    why, extra = hazard.describe(where), {"hazards": {hazard.name: where}}
    if is_avoided:
        log.info("keep %s=%s, as otherwise %s", *hazard.fix, why, extra=extra)
    else:
        log.warning("%s: set %s=%s", why, *hazard.fix, extra=extra)


def _compare_with_another_worker(folder: Path) -> None:
    """The first to start leaves a note for the second. A scheduler behind a lock is in only one."""
    note = folder / f"pid{os.getppid()}.hazards"  # by its name, the next master deletes it
    if (compared := note.with_suffix(".compared")).exists():
        return
    keys = _attempt(lambda: secret_keys.fingerprints(bytes(note))) or {}
    running = _attempt(schedulers.running) or []
    with suppress(OSError):  # a full disk must not stop the start
        try:
            return note.symlink_to(json.dumps([keys, running]))  # whole, and only if it is first
        except FileExistsError:
            other_keys, others_running = json.loads(os.readlink(note))  # noqa: PTH115
        compared.touch()
        if differing := [name for name in keys if other_keys.get(name, keys[name]) != keys[name]]:
            _report(known.SECRET_KEY, ", ".join(sorted(differing)))
        if in_both := [name for name in running if name in others_running]:
            _report(known.SCHEDULER, ", ".join(in_both))
