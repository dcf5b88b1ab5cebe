"""Judges a result. The server fails only for what the generator cannot have caused."""

from collections.abc import Iterator
from itertools import pairwise
from statistics import median

from headroom.options.units import show_ms, show_number, show_rate, show_share
from headroom.result import PERCENTILES, Check, Error, Figures, Limits, Note, Result, Route, Verdict

# Reasons that mean the run is not the one that was asked for, whatever its figures say.
CUT_SHORT = ("interrupted", "worker_lost")
# A percentile rests on the samples beyond it.
_TAIL_SAMPLES = 10
# Latency that gains 50 ms every second means that 5% of the offered load is piling up.
_QUEUE_GROWTH = 0.05
_SATURATED = 0.5
# Quick replies differ by more than any sensible tolerance from one run to the next.
_NOISE_MS = 5.0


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


def broken_routes(result: Result) -> Iterator[tuple[Route, Error]]:
    """Those that never succeeded, with their commonest error, unless that is only silence."""
    for route in result.routes:
        error = next((error for error in result.errors if error.route == route.name), None)
        if error and not route.successes and not error.is_unanswered:
            yield route, error


def always_fails(route: Route, error: Error) -> str:
    detail = f" ({error.detail})" if error.detail else ""
    count = f"{route.requests:,} of {route.requests:,}"
    return f"{route.name} failed {count} times, with {error.message}{detail}"


def hidden_failures(result: Result) -> Iterator[Note]:
    """For a run that passed."""
    for route, error in broken_routes(result):
        yield Note("route_fails", always_fails(route, error))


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
        measured, at_best = _percentile(figures, name)
        verdict = answer(measured <= limit, at_best <= limit)
        message = f"{prefix}{name} is {show_ms(measured)}; the limit is {show_ms(limit)}"
        if verdict == "inconclusive":
            message += ", but the generator's own delay could account for that"
        yield Check(name, prefix + name, verdict, message)


def _percentile(figures: Figures, name: str) -> tuple[float, float]:
    """As measured, and at best."""
    best_case = figures.best_case_ms or figures.latency_ms
    return getattr(figures.latency_ms, name), getattr(best_case, name)


def _any_success(result: Result) -> Iterator[Check]:
    if result.successes:
        return
    # A generator that is far behind may get no further than the warm-up's requests.
    warmed_up = any(second.requests > second.failures for second in result.timeline)
    excused = warmed_up and result.generator_failures == result.failures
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
    # Even inside the limits, load that mostly left late was less than the load asked for.
    if result.generator and (doubt or result.generator.late_requests > result.requests / 2):
        yield Check(
            "generator",
            "the generator kept up",
            "inconclusive",
            f"the generator could not send {show_rate(result.offered_rate or 0)} on time: it was "
            f"behind for {show_share(result.generator.stalled_share)} of the run and used "
            f"{show_share(result.generator.cpu_share)} of a core; add --processes, "
            "give it a machine of its own, or lower the rate",
        )


def _samples_needed(name: str) -> int:
    return _TAIL_SAMPLES * 100 // (100 - PERCENTILES[name])


def few_samples(result: Result) -> Iterator[Note]:
    yield from too_few(result, result.limits, "")
    for route, limits in routes_with_limits(result):
        yield from too_few(route, limits, f"{route.name}: ")


def too_few(figures: Figures, limits: Limits, prefix: str) -> Iterator[Note]:
    for name in limits.percentiles():
        needed = _samples_needed(name)
        if 0 < figures.successes < needed:
            yield Note(
                "few_samples",
                f"{prefix}{figures.successes:,} samples are too few for a steady {name}, "
                f"which needs {needed:,}; raise --duration",
            )


def compare(result: Result, baseline: Result, tolerance: float) -> Iterator[Check]:
    """Checks against an earlier result of the same command."""
    allowed = f"the tolerance is {show_share(tolerance)}"
    if result.command != "check":
        name = "capacity" if result.command == "find" else "achieved_rate"
        now, before = getattr(result, name) or 0, getattr(baseline, name) or 0
        only_a_floor = result.limited_by in ("generator", "max_rate")
        yield Check(
            "regression",
            "rate against the baseline",
            answer(now >= before * (1 - tolerance), only_a_floor),
            f"{show_rate(now)} against the baseline's {show_rate(before)}; {allowed}",
        )
        return
    pairs: list[tuple[str, Figures, Figures]] = [("", result, baseline)]
    if len(result.routes) > 1:
        old_routes = {route.name: route for route in baseline.routes}
        pairs += [
            (f"{r.name}: ", r, old_routes[r.name]) for r in result.routes if r.name in old_routes
        ]
    for prefix, new, old in pairs:
        samples = min(new.successes, old.successes)
        for name in PERCENTILES:
            # The overall median is always compared, so that a baseline is never ignored.
            if samples < (1 if (prefix, name) == ("", "p50") else _samples_needed(name)):
                continue
            (now, at_best), before = _percentile(new, name), getattr(old.latency_ms, name)
            limit = max(before * (1 + tolerance), before + _NOISE_MS)
            yield Check(
                "regression",
                f"{prefix}{name} against the baseline",
                answer(now <= limit, at_best <= limit),
                f"{prefix}{name} is {show_ms(now)} against the baseline's {show_ms(before)}; "
                f"it fails if it is both {show_share(tolerance)} "
                f"and {show_number(_NOISE_MS)} ms slower",
            )
