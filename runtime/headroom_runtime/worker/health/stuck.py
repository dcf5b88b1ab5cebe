"""Notice that a limit is full of handlers that will never end."""

from collections.abc import Iterator, Sequence

from headroom_runtime.admission.limits import Limits
from headroom_runtime.admission.pools import Handler, all_pools
from headroom_runtime.telemetry.freezes import Freezes

NEARLY_FULL = 0.9
REFUSED_LATELY = 10.0
# Work after a reply has no client either, but it may be meant to take long.
TIMES_LONGER_AFTER_A_REPLY = 10
POOLS = {
    "threads": "its thread pool",
    "database": "its database pool",
    "bodies": "MAX_BODY_MEMORY",
}


class StuckWatch:
    def __init__(self, limits: Limits, stuck_after: float) -> None:
        self.limits, self.stuck_after = limits, stuck_after
        self.unwanted_since: dict[Handler, float] = {}
        self.freezes = Freezes(every=1)

    def look(self, now: float) -> tuple[str, list[Handler]] | None:
        """Call every second. Gives the limit, and the handlers that hold most of it."""
        running, lost = self.limits.running, self.freezes.since_last_look()
        self.unwanted_since = {
            handler: since + lost
            for handler, since in self.unwanted_since.items()
            if handler in running
        }
        for name, holders in self._full_limits(now):
            overdue = [h for h in holders if h in running and self._is_overdue(h, now)]
            if overdue and len(overdue) * 2 >= len(holders):
                return name, overdue
        return None

    def _is_overdue(self, handler: Handler, now: float) -> bool:
        has_replied = handler.stage == "replied"
        if not has_replied and (handler.has_client() or handler.may_be_thinking()):
            return False
        allowed = self.stuck_after * (TIMES_LONGER_AFTER_A_REPLY if has_replied else 1)
        return now - self.unwanted_since.setdefault(handler, now) > allowed

    def _full_limits(self, now: float) -> Iterator[tuple[str, Sequence[Handler]]]:
        limits, shared = self.limits, self.limits.shared
        if sum(shared.totals) >= limits.max_in_flight * NEARLY_FULL:
            yield "MAX_IN_FLIGHT", list(limits.running)
        for mark, limit in set(limits.limited.values()):
            if shared.count(mark) >= limit:
                yield (
                    "a route's limit",
                    [h for h, (its, _) in limits.limited.items() if its == mark],
                )
        for pool in all_pools():
            if now - pool.refused_at < REFUSED_LATELY:
                holders = [each for each in pool.holders() if isinstance(each, Handler)]
                yield POOLS[pool.reason], holders
