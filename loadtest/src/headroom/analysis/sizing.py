"""From one replica's capacity to the size of a fleet."""

import math
from collections.abc import Sequence

from headroom.options.units import show_ms, show_rate, show_share
from headroom.result import Diagnosis, Server, Sizing, Step

# Room to queue above the requests being served: enough for bursts, too little for a pile-up.
_QUEUE_MS = 150
_LEAST_IN_FLIGHT = 8


def size(
    capacity: float, work_ms: float, target: float, utilisation: float, why: Diagnosis | None
) -> Sizing:
    each = capacity * utilisation
    working = max(1, math.ceil(round(target / each, 6)))
    in_flight, reckoning = max_in_flight(capacity, work_ms, why)
    arithmetic = [
        f"{show_rate(capacity)} x {show_share(utilisation)} utilisation "
        f"= {show_rate(each)} for each replica",
        f"{show_rate(target)} / {show_rate(each)} = {target / each:.2f}, rounded up to {working}",
        f"{working} + 1 that may be lost = {working + 1} replicas",
        *reckoning,
    ]
    return Sizing(
        target, utilisation, working + 1, in_flight, arithmetic, sets_max_in_flight=bool(reckoning)
    )


def heed_shared_limit(sizing: Sizing, server: Server | None) -> None:
    if server and server.shared_limit:
        sizing.shared_limit = True
        sizing.arithmetic.append(
            "but the limit is in something that the replicas share, so more replicas will not "
            "help; this count holds only once that is fixed"
        )


def max_in_flight(capacity: float, work_ms: float, why: Diagnosis | None) -> tuple[int, list[str]]:
    """By Little's law, with its arithmetic if it is worth setting."""
    needed = math.ceil(round(capacity * (work_ms + _QUEUE_MS) / 1000, 6))
    floor = f", raised to {_LEAST_IN_FLIGHT}" if needed < _LEAST_IN_FLIGHT else ""
    line = (
        f"{show_rate(capacity)} x ({show_ms(work_ms)} of work + {show_ms(_QUEUE_MS)} of "
        f"queue) = {needed} in flight{floor}"
    )
    # A service sheds load at its own queues. Only a limit can keep one from forming elsewhere.
    return max(needed, _LEAST_IN_FLIGHT), [line] if why and why.cause == "downstream" else []


def work_ms(steps: Sequence[Step]) -> float:
    """Near the capacity, latency is mostly queueing; the quickest step shows the work itself."""
    return min(s.latency_ms.mean for s in steps if s.verdict == "pass" and s.latency_ms)
