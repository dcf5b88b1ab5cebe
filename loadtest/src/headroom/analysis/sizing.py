"""From one replica's capacity to the size of a fleet."""

import math
from collections.abc import Sequence

from headroom.options.units import show_ms, show_rate, show_share
from headroom.result import Result, Sizing, Step

# Room to queue above the requests being served: enough for bursts, too little for a pile-up.
_QUEUE_MS = 150
_LEAST_IN_FLIGHT = 8


def size(capacity: float, target: float, utilisation: float) -> Sizing:
    """The count of replicas. `add_limits` comes next."""
    each = capacity * utilisation
    working = max(1, math.ceil(round(target / each, 6)))
    arithmetic = [
        f"{show_rate(capacity)} x {show_share(utilisation)} utilisation "
        f"= {show_rate(each)} for each replica",
        f"{show_rate(target)} / {show_rate(each)} = {target / each:.2f}, rounded up to {working}",
        f"{working} + 1 that may be lost = {working + 1} replicas",
    ]
    return Sizing(target, utilisation, working + 1, 0, arithmetic, sets_max_in_flight=False)


def add_limits(sizing: Sizing, capacity: float, steps: Sequence[Step], run: Result) -> None:
    """`capacity` and `steps` are one replica's, and `run` says what limited the service."""
    # Near the capacity, latency is mostly queueing; the quickest step shows the work itself.
    work_ms = min(s.latency_ms.mean for s in steps if s.verdict == "pass" and s.latency_ms)
    # Little's law: requests in flight = rate x the time that each spends inside.
    in_flight = math.ceil(round(capacity * (work_ms + _QUEUE_MS) / 1000, 6))
    sizing.max_in_flight = max(in_flight, _LEAST_IN_FLIGHT)
    # A service sheds load at its own queues. Only a limit can keep one from forming elsewhere.
    if run.diagnosis and run.diagnosis.cause == "downstream":
        sizing.sets_max_in_flight = True
        floor = f", raised to {_LEAST_IN_FLIGHT}" if in_flight < _LEAST_IN_FLIGHT else ""
        sizing.arithmetic.append(
            f"{show_rate(capacity)} x ({show_ms(work_ms)} of work + {show_ms(_QUEUE_MS)} of "
            f"queue) = {in_flight} in flight{floor}"
        )
    if run.server and run.server.shared_limit:
        sizing.shared_limit = True
        sizing.arithmetic.append(
            "but the limit is in something that the replicas share, so more replicas will not "
            "help; this count holds only once that is fixed"
        )
