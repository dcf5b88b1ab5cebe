"""From one replica's capacity to the size of a fleet."""

import math
from collections.abc import Sequence

from headroom.analysis.fleet.replica import with_room_to_scale
from headroom.options.units import show_ms, show_rate, show_share
from headroom.result import Result, Sizing, Step

# Room to queue above the requests being served: enough for bursts, too little for a pile-up.
_QUEUE_MS = 150
_LEAST_IN_FLIGHT = 8
_STREAMS_SHARE = 0.9  # of a MAX_IN_FLIGHT that is set, which the runtime lets streams take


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
    if streams := sum(route.stream.open for route in run.routes if route.stream):
        each_request = streams / (run.offered_rate or capacity)
        sizing.max_in_flight += math.ceil(capacity * each_request / _STREAMS_SHARE)
        _make_room_for_streams(sizing, each_request, run.server.max_streams if run.server else None)
    sizing.values = {"autoscaling": {"maxReplicas": with_room_to_scale(sizing.replicas)}}
    # A service sheds load at its own queues. Only a limit can keep one from forming elsewhere.
    if run.diagnosis and run.diagnosis.cause == "downstream":
        sizing.sets_max_in_flight = True
        floor = f", raised to {_LEAST_IN_FLIGHT}" if in_flight < _LEAST_IN_FLIGHT else ""
        sizing.arithmetic.append(
            f"{show_rate(capacity)} x ({show_ms(work_ms)} of work + {show_ms(_QUEUE_MS)} of "
            f"queue) = {in_flight} in flight{floor}"
            + (f", and {sizing.max_in_flight} with the streams" if streams else "")
        )
    if run.server and run.server.shared_limit:
        sizing.shared_limit = True
        sizing.arithmetic.append(
            "the limit is in something that the replicas share, so more replicas will not help"
        )


def _make_room_for_streams(sizing: Sizing, each_request: float, most: int | None) -> None:
    streams = math.ceil(round(sizing.target * each_request, 6))
    line = (
        f"{show_rate(sizing.target)} keeps {streams:,} streams open, if they last as they did here"
    )
    if most:
        working = math.ceil(round(streams / (most * sizing.utilisation), 6))
        line += f"; at {show_share(sizing.utilisation)} of MAX_STREAMS={most} they need {working}"
        if working >= sizing.replicas:
            sizing.replicas = working + 1
            line += f", so {working} + 1 = {sizing.replicas} replicas"
    else:
        line += "; add --metrics to check that against MAX_STREAMS"
    sizing.arithmetic.append(line)
