"""In `serve`: count refusals, and log one line when shedding starts and one when it ends."""

import json
import logging
from collections import Counter
from contextlib import suppress
from pathlib import Path
from time import monotonic
from typing import Any

from headroom_runtime.admission.policy.shedder import RELAPSE_WITHIN

log = logging.getLogger("serve")

REASONS = {
    "queue": "requests waited too long for a worker",
    "threads": "requests waited too long for a thread",
    "database": "requests waited too long for a database connection",
    "bodies": "large bodies have filled MAX_BODY_MEMORY",
    "in_flight": "MAX_IN_FLIGHT is reached",
    "route": "a route's own limit is reached",
    "streams": "MAX_STREAMS is reached",
    "uploads": "MAX_UPLOADS is reached",
}
TIME_TO_REPORT = 0.7  # for the workers, once they are asked


class SheddingLog:
    def __init__(self, flag: Path) -> None:
        """While the file `flag` exists, the workers report what they hold."""
        self.flag = flag
        self.totals = Counter(dict.fromkeys(REASONS, 0))
        self.began = self.last = 0.0
        self._reset()

    def _reset(self) -> None:
        self.refused: Counter[str] = Counter()  # in this episode
        self.is_announced, self.most_queued, self.most_in_flight = False, 0, 0
        self.workers: dict[int, Any] = {}
        self.busy: Counter[str] = Counter()

    def note_refusals(self, reason: str, count: int) -> None:
        self.last = monotonic()
        if not self.refused:
            self.began = self.last
            with suppress(OSError):
                self.flag.touch()
        self.refused[reason] += count
        self.totals[reason] += count

    def note_report(self, line: str) -> None:
        report = json.loads(line)
        for reason, count in report["refused"].items():
            self.note_refusals(reason, count)
        if self.refused:
            now = monotonic()
            self.workers[report["pid"]] = now, report
            latest = [each for at, each in self.workers.values() if now - at < TIME_TO_REPORT]
            self.most_queued = max(self.most_queued, sum(each["queued"] for each in latest))
            in_flight = sum(each["in_flight"] for each in latest)
            self.most_in_flight = max(self.most_in_flight, in_flight)
            if now - self.last < TIME_TO_REPORT:
                self.busy.update(report["busy"])

    def log_changes(self) -> None:
        """Call several times a second."""
        if not self.refused:
            return
        if not self.is_announced and monotonic() - self.began > TIME_TO_REPORT:
            self.is_announced = True
            self._log(f"shedding started: {REASONS[_most(self.refused)]}")
        elif monotonic() - self.last > RELAPSE_WITHIN:  # or a lull would split one overload
            counts = ", ".join(f"{name} {count}" for name, count in self.refused.most_common())
            title = f"shedding ended after {self.last - self.began:.1f} s"
            self._log(f"{title}: {self.refused.total()} refused ({counts})")
            self.flag.unlink(missing_ok=True)
            self._reset()

    def _log(self, title: str) -> None:
        route = _most(self.busy)
        facts = {"refused": dict(self.refused), "queued": self.most_queued, "route": route or None}
        message = f"{title}; up to {self.most_queued} queued, of {self.most_in_flight} in flight"
        log.warning("%s%s", message, route and f"; the busiest route is {route}", extra=facts)


def _most(counts: Counter[str]) -> str:
    return max(counts, key=counts.__getitem__, default="")
