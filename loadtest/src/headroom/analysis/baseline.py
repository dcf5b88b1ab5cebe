"""Judges a result against an earlier one of the same command."""

from collections.abc import Iterator

from headroom.analysis import unmeasured
from headroom.analysis.database.facts import is_large
from headroom.analysis.verdict import answer, percentile, samples_needed
from headroom.options.units import show_ms, show_number, show_rate, show_share
from headroom.result import PERCENTILES, Check, Figures, Result

# Quick replies differ by more than any sensible tolerance from one run to the next.
_NOISE_MS = 5.0
_OTHER_SIZE = 2  # times the rows; a database of the user's own grows a little with each run


def compare(result: Result, baseline: Result, tolerance: float) -> Iterator[Check]:
    if resized := list(_resized_tables(result.data or {}, baseline.data or {})):
        yield from unmeasured.check("other_rows", resized)
        return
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
            if samples < (1 if (prefix, name) == ("", "p50") else samples_needed(name)):
                continue
            (now, at_best), before = percentile(new, name), getattr(old.latency_ms, name)
            limit = max(before * (1 + tolerance), before + _NOISE_MS)
            yield Check(
                "regression",
                f"{prefix}{name} against the baseline",
                answer(now <= limit, at_best <= limit),
                f"{prefix}{name} is {show_ms(now)} against the baseline's {show_ms(before)}; "
                f"it fails if it is both {show_share(tolerance)} "
                f"and {show_number(_NOISE_MS)} ms slower",
            )


def _resized_tables(now: dict[str, int], before: dict[str, int]) -> Iterator[str]:
    for table in now.keys() & before.keys():
        fewer, more = sorted((now[table], before[table]))
        if is_large(more) and more > fewer * _OTHER_SIZE:
            yield f"{table} had {before[table]:,} rows and has {now[table]:,}"
