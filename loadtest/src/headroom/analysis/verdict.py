"""Judges a result. The server fails only for what the generator cannot have caused."""

from collections.abc import Iterator
from itertools import pairwise
from statistics import median

from headroom.analysis import broken
from headroom.options.units import show_ms, show_rate, show_share
from headroom.result import PERCENTILES, Check, Figures, Limits, Note, Result, Route, Verdict

# Reasons that mean the run is not the one that was asked for, whatever its figures say.
CUT_SHORT = ("interrupted", "worker_lost")
# A percentile rests on the samples beyond it.
_TAIL_SAMPLES = 10
# Latency that gains 50 ms every second means that 5% of the offered load is piling up.
_QUEUE_GROWTH = 0.05
_SATURATED = 0.5
_RAN_OUT_OF = {
    "ports": "widen net.ipv4.ip_local_port_range, or let the service keep connections alive.",
    "files": "raise `ulimit -Hn`, or add --processes.",
    "buffers": "give the load more machines, with --workers or --in-cluster.",
}


def conclude(result: Result, checks: list[Check]) -> None:
    """Adds the checks to the result, and sets its verdict and reasons from all that it has."""
    result.checks = [*result.checks, *checks]
    failed = [check for check in result.checks if check.verdict == "fail"]
    doubtful = [check for check in result.checks if check.verdict == "inconclusive"]
    if any(check.code in CUT_SHORT for check in doubtful) or (doubtful and not failed):
        result.verdict, decisive = "inconclusive", doubtful + failed
    else:
        result.verdict, decisive = "fail" if failed else "pass", failed + doubtful
    result.reasons = [Note(check.code, check.message) for check in decisive]


def cut_short(code: str, message: str) -> Check:
    return Check(code, "the run finished", "inconclusive", message)


def exit_code(code: int) -> Check:
    message = f"the locustfile set the exit code to {code}"
    return Check("exit_code", "the locustfile's verdict", "fail", message)


def judge(result: Result) -> list[Check]:
    if not result.requests:
        return [Check("no_requests", "replies", "inconclusive", "no request was measured")]
    limit_checks = list(against(result, result.limits, ""))
    for name, limits in result.limits.routes.items():
        routes = _matching(result, name)
        for route in routes:
            limit_checks += against(route, limits, f"{route.name}: ")
            limit_checks += _too_few_replies(route, limits)
        if not routes:
            message = f'there are limits for "{name}", but no request had that name'
            limit_checks.append(Check("route_missing", name, "inconclusive", message))
    limit_checks += _own_failures(result)
    checks = [*_any_success(result), *limit_checks, *queue_growth(result)]
    if all(check.verdict != "fail" for check in checks):
        checks += broken_routes(result)
    return [*generator_doubts(result, checks), *checks]


def _matching(result: Result, name: str) -> list[Route]:
    """A route may be named with its method or without."""
    return [route for route in result.routes if name in (route.name, route.name.partition(" ")[2])]


def routes_with_limits(result: Result) -> list[tuple[Route, Limits]]:
    limited = result.limits.routes.items()
    return [(route, limits) for name, limits in limited for route in _matching(result, name)]


def _too_few_replies(route: Route, limits: Limits) -> Iterator[Check]:
    """A p95 limit promises a reply to 95% of the requests, unless the route allows more errors."""
    names = limits.percentiles()
    if not names or (limits.max_errors is not None and route.successes):
        return
    allowed = 1 - max(PERCENTILES[name] for name in names) / 100
    for check in against(route, Limits(max_errors=round(allowed, 6)), f"{route.name}: "):
        if check.verdict != "pass":
            check.message += f", which follows from the route's {max(names)} limit"
            yield check


def _own_failures(result: Result) -> Iterator[Check]:
    """Each of the locustfile's own events must meet the limit on errors by itself."""
    judged = [r.name for r, own in routes_with_limits(result) if own.max_errors is not None]
    limits = Limits(max_errors=result.limits.max_errors)
    for route in result.routes:
        if route.own and route.failures and route.name not in judged:
            yield from against(route, limits, f"{route.name}: ")


def broken_routes(result: Result) -> Iterator[Check]:
    """Such a route fails the run even if it is too rare to break the limit on errors."""
    allowed = {r.name for r, own in routes_with_limits(result) if own.max_errors is not None}
    allowed |= {route.name for route in result.routes if route.own}
    for route in broken.routes(result):
        if route.name not in allowed and (result.limits.max_errors or 0) < 1:
            yield Check("route_fails", route.name, "fail", str(route))


def answer(held: bool, held_at_best: bool) -> Verdict:
    return "pass" if held else "inconclusive" if held_at_best else "fail"


def against(figures: Figures, limits: Limits, prefix: str) -> Iterator[Check]:
    if (allowed := limits.max_errors) is not None:
        share, doubtful = figures.failures / figures.requests, figures.generator_failures
        at_best = (figures.failures - doubtful) / max(figures.requests - doubtful, 1)
        yield Check(
            "errors",
            f"{prefix}errors",
            answer(share <= allowed, at_best <= allowed),
            f"{prefix}{figures.failures:,} of {figures.requests:,} requests failed "
            f"({show_share(share)}); the limit is {show_share(allowed)}",
        )
    if figures.latency_ms is None:
        return
    for name, limit in limits.percentiles().items():
        measured, at_best = percentile(figures, name)
        verdict = answer(measured <= limit, at_best <= limit)
        message = f"{prefix}{name} is {show_ms(measured)}; the limit is {show_ms(limit)}"
        if verdict == "inconclusive":
            message += ", but the generator's own delay could account for that"
        yield Check(name, prefix + name, verdict, message)


def percentile(figures: Figures, name: str) -> tuple[float, float]:
    """As measured, and at best."""
    best_case = figures.best_case_ms or figures.latency_ms
    return getattr(figures.latency_ms, name), getattr(best_case, name)


def _any_success(result: Result) -> Iterator[Check]:
    if result.successes:
        return
    # A generator that is far behind may get no further than the warm-up's requests.
    warmed_up = any(second.requests > second.failures for second in result.timeline)
    ran_out = bool(result.generator and result.generator.ran_out_of)
    excused = (warmed_up or ran_out) and result.generator_failures == result.failures
    message = "no request succeeded"
    if result.errors:
        message += f"; the commonest error: {result.errors[0].message}"
    yield Check("no_success", "replies", answer(False, excused), message)


def queue_growth(result: Result, share: float = _QUEUE_GROWTH) -> Iterator[Check]:
    """A short run above capacity can stay inside loose limits; its growing queue gives it away."""
    points = [(s.second, s.p50_ms / 1000) for s in result.timeline if s.second >= 0 and s.p50_ms]
    if len(points) < 3:
        return
    edges = [round(len(points) * third / 3) for third in range(4)]
    thirds = [
        (median(time for time, _ in points[a:b]), median(p50 for _, p50 in points[a:b]))
        for a, b in pairwise(edges)
    ]
    if all(b[1] - a[1] > share * (b[0] - a[0]) for a, b in pairwise(thirds)):
        first, last = (show_ms(p50 * 1000) for _, p50 in (thirds[0], thirds[-1]))
        message = f"requests pile up: the median climbed steadily from {first} to {last}"
        yield Check("falling_behind", "keeps up", answer(False, is_saturated(result)), message)


def is_saturated(result: Result) -> bool:
    return result.generator is not None and result.generator.stalled_share >= _SATURATED


def generator_doubts(result: Result, checks: list[Check]) -> Iterator[Check]:
    doubt = any(c.verdict == "inconclusive" and c.code != "route_missing" for c in checks)
    if result.generator and doubt and (lacked := result.generator.ran_out_of):
        message = f"the generator's machine ran out of {lacked}, so some requests never left it"
        yield Check(
            "generator", "the generator kept up", "inconclusive", message, _RAN_OUT_OF[lacked]
        )
    # Even inside the limits, load that mostly left late was less than the load asked for.
    elif result.generator and (doubt or result.generator.late_requests > result.requests / 2):
        yield Check(
            "generator",
            "the generator kept up",
            "inconclusive",
            f"the generator could not send {show_rate(result.offered_rate or 0)} on time: it was "
            f"behind for {show_share(result.generator.stalled_share)} of the run and used "
            f"{show_share(result.generator.cpu_share)} of a core; add --processes, "
            "give it a machine of its own, or lower the rate",
        )


def samples_needed(name: str) -> int:
    return _TAIL_SAMPLES * 100 // (100 - PERCENTILES[name])


def few_samples(result: Result) -> Iterator[Note]:
    yield from too_few(result, result.limits, "")
    for route, limits in routes_with_limits(result):
        yield from too_few(route, limits, f"{route.name}: ")


def too_few(figures: Figures, limits: Limits, prefix: str) -> Iterator[Note]:
    for name in limits.percentiles():
        needed = samples_needed(name)
        if 0 < figures.successes < needed:
            yield Note(
                "few_samples",
                f"{prefix}{figures.successes:,} samples are too few for a steady {name}, "
                f"which needs {needed:,}; raise --duration",
            )
