"""The master kills a worker whose heartbeat is too old. A freeze of both must not count."""

import os
from typing import Any

from headroom_runtime.telemetry.freezes import Freezes

MASTERS_TURN = 1.0


def allow_for_freezes(master: Any) -> None:
    kill_silent_workers, freezes = master.murder_workers, Freezes(MASTERS_TURN)

    def spare_frozen_workers() -> None:
        if lost := freezes.since_last_look():
            for worker in master.WORKERS.values():
                beat = worker.tmp.last_update() + lost
                os.utime(worker.tmp.fileno(), (beat, beat))
        kill_silent_workers()

    master.murder_workers = spare_frozen_workers
