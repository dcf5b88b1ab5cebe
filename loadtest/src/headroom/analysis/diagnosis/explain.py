"""Adds to a judged run what the server said of it: costs, warnings, and the cause of a failure."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping

from headroom.analysis import verdict
from headroom.analysis.diagnosis import blame, findings, flames, symptoms, templates
from headroom.analysis.diagnosis.findings import Finding
from headroom.analysis.diagnosis.profile import SPENT_ON, Beat, Costs, Profile
from headroom.analysis.diagnosis.rules import Rules
from headroom.options.units import show_ms
from headroom.result import PERCENTILES, Note, Result, Route, Server, Usage

_THE_SERVERS = (*PERCENTILES, "errors", "no_success", "falling_behind")
_LONG_STEP = 0.02


def explain(result: Result, profile: Profile, paths: Mapping[str, str]) -> None:
    named = add_costs([route for route in result.routes if not route.own], profile, paths)
    if versions := {status.runtime for status in profile.statuses.values()} - {""}:
        result.conditions["runtime"] = " and ".join(sorted(versions))
    if profile.beats:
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
            spent = {kind: costs[kind] for kind in SPENT_ON} | {"other": costs.other}
            route.server_ms = {k: round(s / costs["requests"] * 1000, 3) for k, s in spent.items()}
            route.cpu_ms, route.queries = route.server_ms["cpu"], round(costs.each("queries"), 2)
    return named


def _cause(result: Result, profile: Profile, named: dict[str, str]) -> Finding:
    seen = symptoms.read(result, named)
    if not profile.beats or not (profile.groups or profile.samples):
        return symptoms.from_replies(result, seen)
    error = symptoms.commonest_error(result) if result.has_reason("errors", "no_success") else None
    is_broken = any(verdict.broken_routes(result)) or seen.is_quick
    if not (error and is_broken and not symptoms.is_overload(result)):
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
    if suspect := blame.leading(profile.of("exceptions", route=route), 0.5):
        finding.seen += f": {suspect.detail} was raised"
        finding.frame, finding.advice = suspect.frame, "the server's log has the traceback."
    return finding


def _early_warnings(profile: Profile) -> Iterator[Note]:
    for route, costs in profile.routes().items():
        groups = profile.groups[route].values()
        long = Costs(group for group in groups if group.each("longest_step") >= _LONG_STEP)
        # A first request is often slow, and is no habit.
        if long["requests"] >= max(costs["requests"] / 10, 3) and (
            long["requests"] > len({beat.worker for beat in profile.beats})
            or long["requests"] > costs["requests"] * 0.9
        ):
            yield Note("blocks_loop", _holds_the_loop(profile, route, long))
        if repeated := blame.repeated_query(profile, route):
            found = findings.repeated_query(route, *repeated, is_shared=False).as_diagnosis()
            yield Note("repeated_query", f"{found.message}; {found.advice.removesuffix('.')}")


def _holds_the_loop(profile: Profile, route: str, costs: Costs) -> str:
    kind = "blocked" if costs["blocked"] > costs["cpu"] else "cpu"
    suspect = blame.leading(profile.of(kind, route=route), 0.4)
    message = f"{route} blocks the event loop for {show_ms(costs.each('longest_step') * 1000)}"
    if suspect:
        how = "computing" if kind == "cpu" else findings.blocking_call(suspect)
        message += f"{blame.in_words(suspect.frame)}, {how}"
    return f"{message}; every other request on that worker waits meanwhile"


def _server(profile: Profile, duration: float) -> Server:
    seconds: defaultdict[int, defaultdict[object, list[Beat]]] = defaultdict(
        lambda: defaultdict(list)
    )
    for beat in profile.beats:
        # A line that came late speaks for all the seconds since the one before it.
        middle = beat.at - min(beat.seconds, 0.5) / 2
        for second in range(math.floor(beat.at - beat.seconds + 0.25), math.floor(middle) + 1):
            seconds[second][beat.worker].append(beat)
    timeline = []
    for second, workers in sorted(seconds.items()):
        if 0 <= second < duration:
            lines = workers.values()
            cpus = sum(sum(b.cpu for b in own) / sum(b.seconds for b in own) for own in lines)
            memory = sum(own[-1].memory for own in lines) / 2**20
            timeline.append(Usage(second, round(cpus, 3), round(memory, 1)))
    return Server(
        sum(status.cpus for status in profile.statuses.values()),
        timeline,
        flames.boxes(profile.of("cpu", "blocked")),
        flames.boxes(profile.of("thread", "connection", "query", "outbound", "other")),
    )
