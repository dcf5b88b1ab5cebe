"""From one replica's capacity to the size of a fleet."""

import math

from headroom.result import Sizing
from headroom.units import show_ms, show_rate, show_share

# Room to queue above the requests being served: enough for bursts, too little for a pile-up.
_QUEUE_MS = 150
_LEAST_IN_FLIGHT = 8


def size(capacity: float, work_ms: float, target: float, utilisation: float) -> Sizing:
    each = capacity * utilisation
    working = max(1, math.ceil(round(target / each, 6)))
    # Little's law: requests in flight = rate x the time that each spends inside.
    in_flight = math.ceil(round(capacity * (work_ms + _QUEUE_MS) / 1000, 6))
    floor = f", raised to {_LEAST_IN_FLIGHT}" if in_flight < _LEAST_IN_FLIGHT else ""
    arithmetic = [
        f"{show_rate(capacity)} x {show_share(utilisation)} utilisation "
        f"= {show_rate(each)} for each replica",
        f"{show_rate(target)} / {show_rate(each)} = {target / each:.2f}, rounded up to {working}",
        f"{working} + 1 that may be lost = {working + 1} replicas",
        f"{show_rate(capacity)} x ({show_ms(work_ms)} of work + {show_ms(_QUEUE_MS)} of "
        f"queue) = {in_flight} in flight{floor}",
    ]
    return Sizing(target, utilisation, working + 1, max(in_flight, _LEAST_IN_FLIGHT), arithmetic)
