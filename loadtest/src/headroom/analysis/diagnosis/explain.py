"""Adds to a judged run what the server said of it: costs, warnings, and the cause of a failure."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping

from headroom.analysis import templates, verdict
from headroom.analysis.diagnosis import blame, findings, flames, symptoms
from headroom.analysis.diagnosis.findings import Finding
from headroom.analysis.diagnosis.profile import (
    HALF_A_LINE,
    SPENT_ON,
    WAITS,
    Costs,
    Profile,
    WorkerUsage,
)
from headroom.analysis.diagnosis.rules import Rules
from headroom.options.units import show_ms
from headroom.result import PERCENTILES, Note, Result, Route, Server, Usage

_THE_SERVERS = (*PERCENTILES, "errors", "no_success", "falling_behind")
_LONG_STEP = 0.02  # seconds on the loop at a time; other requests' latency then shows it
# A first request is often slow, so a habit takes this many requests and this share of them.
_HABIT_COUNT, _HABIT_SHARE = 3, 0.1
_NEARLY_ALL = 0.9  # these cannot all be some worker's first request


def explain(result: Result, profile: Profile, paths: Mapping[str, str]) -> None:
    named = add_costs([route for route in result.routes if not route.own], profile, paths)
    if versions := {status.runtime for status in profile.statuses.values()} - {""}:
        result.conditions["runtime"] = " and ".join(sorted(versions))
    if profile.usage:
        result.server = _server(profile, result.duration_s)
    if result.verdict == "pass":
        result.warnings += _early_warnings(profile)
    is_broken = any(c.verdict == "fail" and c.code in _THE_SERVERS for c in result.checks)
    if is_broken and result.verdict == "fail":
        finding = _cause(result, profile, named)
        result.diagnosis = finding.as_diagnosis()
        if result.server:
            result.server.shared_limit = finding.is_shared


def add_costs(routes: list[Route], profile: Profile, paths: Mapping[str, str]) -> dict[str, str]:
    """Gives the server's name for each of them."""
    known = profile.routes()
    named = templates.match((route.name for route in routes), paths, known)
    for route in routes:
        if costs := known.get(named.get(route.name, "")):
            route.server_ms = {k: round(costs.each(k) * 1000, 3) for k in (*SPENT_ON, "other")}
            route.cpu_ms, route.queries = route.server_ms["cpu"], round(costs.each("queries"), 2)
    return named


def _cause(result: Result, profile: Profile, named: dict[str, str]) -> Finding:
    seen = symptoms.read(result, named)
    if not profile.usage or not (profile.groups or profile.samples):
        return symptoms.from_replies(result, seen)
    error = symptoms.commonest_error(result) if result.has_reason("errors", "no_success") else None
    is_broken = any(verdict.broken_routes(result)) or seen.is_quick
    if not (error and is_broken and not result.failed_mostly(lambda each: each.is_overload)):
        finding = Rules(profile, seen, result.duration_s).cause()
        # Quick 503s that nginx did not make are the app's own.
        is_own = seen.is_quick and not (profile.refused or profile.refused_for)
        if not error or seen.hangs or (finding.cause != "unknown" and not is_own):
            return finding
        if finding.cause in ("db_pool", "db_query"):
            return finding
    assert error
    finding = symptoms.errors(result, error)
    route = named.get(finding.route or "")
    finding.route = route or finding.route
    if suspect := blame.leading(profile.of("exceptions", route=route), blame.MOST):
        finding.seen += f": {suspect.detail} was raised"
        finding.frame, finding.advice = suspect.frame, "the server's log has the traceback."
    return finding


def _early_warnings(profile: Profile) -> Iterator[Note]:
    workers = {usage.worker for usage in profile.usage}
    for route, costs in profile.routes().items():
        groups = profile.groups[route].values()
        long = Costs(group for group in groups if group.each("longest_step") >= _LONG_STEP)
        count, total = long["requests"], costs["requests"]
        is_often = count >= max(total * _HABIT_SHARE, _HABIT_COUNT)
        if is_often and count > min(len(workers), total * _NEARLY_ALL):
            yield Note("blocks_loop", _holds_the_loop(profile, route, long))
        if repeated := blame.repeated_query(profile, route):
            found = findings.repeated_query(route, *repeated, is_shared=False).as_diagnosis()
            yield Note("repeated_query", f"{found.message}; {found.advice.removesuffix('.')}")


def _holds_the_loop(profile: Profile, route: str, costs: Costs) -> str:
    kind = "blocked" if costs["blocked"] > costs["cpu"] else "cpu"
    suspect = blame.leading(profile.of(kind, route=route), blame.STANDS_OUT)
    message = f"{route} blocks the event loop for {show_ms(costs.each('longest_step') * 1000)}"
    if suspect:
        how = "computing" if kind == "cpu" else findings.blocking_call(suspect)
        message += f"{blame.in_words(suspect.frame)}, {how}"
    return f"{message}; every other request on that worker waits meanwhile"


def _server(profile: Profile, duration: float) -> Server:
    seconds: defaultdict[int, dict[object, list[WorkerUsage]]] = defaultdict(dict)
    for usage in profile.usage:
        # A line that came late speaks for all the seconds since the one before it.
        first = math.floor(usage.at - usage.seconds + HALF_A_LINE)
        last = math.floor(usage.at - min(usage.seconds / 2, HALF_A_LINE))
        for second in range(first, last + 1):
            seconds[second].setdefault(usage.worker, []).append(usage)
    timeline = []
    for second, workers in sorted(seconds.items()):
        if 0 <= second < duration:
            lines = workers.values()
            cpus = sum(sum(u.cpu for u in own) / sum(u.seconds for u in own) for own in lines)
            memory = sum(own[-1].memory for own in lines) / 2**20
            timeline.append(Usage(second, round(cpus, 3), round(memory, 1)))
    return Server(
        sum(status.cpus for status in profile.statuses.values()),
        timeline,
        flames.boxes(profile.of("cpu", "blocked")),
        flames.boxes(profile.of(*WAITS)),
    )
