"""What the replies alone show of a run that broke its limits."""

import math
from dataclasses import dataclass

from headroom.analysis import broken, verdict
from headroom.analysis.diagnosis.findings import Finding
from headroom.options.units import show_ms
from headroom.result import PERCENTILES, Error, Figures, Limits, Result, Route
from headroom.wire.tally import NOT_SENT

_SLOWEST_SHARE = 0.01  # the least that a limit on latency can be about
_SLOW_ANYWHERE = 1.0  # seconds, if there is neither a reply nor a limit to go by
_ONE_ROUTE = 0.9  # of the errors that are alike; a few others may have failed in its wake
_LARGE_REPLY = 20_000  # bytes; nginx spends less on compressing a smaller one than on passing it on
_ASK_THE_SERVER = "add --metrics with the service's metrics port, to see inside it."


@dataclass
class Symptoms:
    limit: float
    """Seconds of the latency limit that was broken, or else of the run's strictest."""
    slow: float
    """A request that took this many seconds is part of the problem."""
    slow_share: float
    """At least this share of the requests were slow."""
    is_quick: bool
    """The replies that came were in time."""
    hangs: bool
    failures: int
    quick_routes: set[str]
    """The server's routes whose replies are no part of the problem."""
    rate: float
    bulk: tuple[str, float] | None
    """The route that has most of the replies' bytes, and the size of one."""
    generator_cpus: float
    """What the generator used of CPUs that it shares with the service."""


def _exceeded(figures: Figures, limits: Limits) -> list[tuple[float, float]]:
    """Each latency limit that was broken, and the share of the requests that is above it."""
    return [
        (limit / 1000, 1 - PERCENTILES[name] / 100)
        for name, limit in limits.percentiles().items()
        if figures.latency_ms and getattr(figures.latency_ms, name) > limit
    ]


def read(result: Result, templates: dict[str, str]) -> Symptoms:
    """`templates` has the server's name for each route."""
    exceeded, routes = _exceeded(result, result.limits), []
    for route, limits in verdict.routes_with_limits(result) if not exceeded else ():
        for limit, share in _exceeded(route, limits):
            exceeded.append((limit, share * route.requests / result.requests))
            routes.append(templates.get(route.name, route.name))
    # Of the signs of overload, only a 503 comes in time.
    is_silent = result.failed_mostly(lambda error: error.is_overload and error.status != 503)
    is_quick = not (exceeded or is_silent or result.has_reason("falling_behind"))
    strictest = min(result.limits.percentiles().values(), default=math.inf) / 1000
    limit, share = min(exceeded, default=(strictest, _SLOWEST_SHARE))
    slow = limit
    if not exceeded:  # the slower requests are still the ones to look at
        slow = result.latency_ms.p95 / 1000 if result.latency_ms else min(limit, _SLOW_ANYWHERE)
    hangs = is_silent and result.has_reason("errors", "no_success")
    served = [route for route in result.routes if route.name in templates]
    troubled = routes or [templates[r.name] for r in served if r.failures or _slowest(r) >= slow]
    quick_routes = set(templates.values()) - set(troubled)
    rate = result.offered_rate or 0
    bulk, cpus = _bulk(served, templates), _shared_cpus(result)
    return Symptoms(
        limit, slow, share, is_quick, hangs, result.failures, quick_routes, rate, bulk, cpus
    )


def _slowest(route: Route) -> float:
    return route.latency_ms.max / 1000 if route.latency_ms else 0.0


def _bulk(routes: list[Route], templates: dict[str, str]) -> tuple[str, float] | None:
    sizes = [route.successes * (route.reply_bytes or 0) for route in routes]
    for route, size in zip(routes, sizes, strict=True):
        if size > sum(sizes) / 2 and (route.reply_bytes or 0) >= _LARGE_REPLY:
            return templates[route.name], route.reply_bytes or 0
    return None


def _shared_cpus(result: Result) -> float:
    is_shared = any(warning.code == "shared_cpus" for warning in result.warnings)
    generator = result.generator
    return generator.cpu_share * generator.processes if generator and is_shared else 0.0


def commonest_error(result: Result) -> Error | None:
    own = {route.name for route in result.routes if route.own}
    errors = result.errors or [route.error for route in broken.routes(result)]
    return next((error for error in errors if error.route not in own), None)


def errors(result: Result, error: Error) -> Finding:
    alike = [e for e in result.errors if (e.message, e.status) == (error.message, error.status)]
    count = sum(each.count for each in alike) or error.count  # it may be of the warm-up
    route = error.route if error.count >= count * _ONE_ROUTE and error.route != NOT_SENT else None
    where = f"of {route}" if route else f"on {len(alike)} routes"
    if error.status == 429:
        seen = f"a rate limit refused {count:,} requests {where}, with HTTP 429"
        return Finding("limit", seen, "raise that limit, or exempt the load from it.", route)
    seen = f"{count:,} requests {where} failed with {error.message}"
    return Finding("errors", seen, "read the server's log for those requests.", route)


def from_replies(result: Result, symptoms: Symptoms) -> Finding:
    error = commonest_error(result)
    if error and (symptoms.is_quick or not result.successes) and not symptoms.hangs:
        served = [route for route in result.routes if route.failures and not route.own]
        if error.status == 503 and len(served) > 1 and all(r.successes for r in served):
            seen = "the server refused some requests of several routes with HTTP 503, and answered "
            seen += "the rest in time, which suggests a limit on requests"
            return Finding("limit", seen, "look for a limit in the server or its proxy.")
        return errors(result, error)
    seen = "the cause is unknown without --metrics; the replies show that "
    routes = [route for route in result.routes if not route.own and route.name != NOT_SENT]
    slow = [
        route
        for route in routes
        if not route.latency_ms
        or route.latency_ms.p99 > symptoms.slow * 1000
        or (symptoms.hangs and route.failures)
    ]
    if len(slow) == 1 < len(routes):
        seen += f"{slow[0].name} alone was slow"
        return Finding("unknown", seen, _ASK_THE_SERVER, slow[0].name)
    if result.has_reason("falling_behind"):
        seen += "a queue grew: the server finished fewer requests than it was sent"
    elif not result.latency_ms or symptoms.hangs:
        seen += "requests got no answer in time"
    elif result.latency_ms.p50 > symptoms.slow * 1000:
        seen += f"most requests were slow, with a median of {show_ms(result.latency_ms.p50)}"
    else:
        seen += f"only some requests were slow, as the median was {show_ms(result.latency_ms.p50)}"
    return Finding("unknown", seen, _ASK_THE_SERVER)
