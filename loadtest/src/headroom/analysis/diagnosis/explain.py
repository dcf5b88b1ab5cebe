"""Adds to a judged run what the server said of it: costs, warnings, and the cause of a failure."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping

from headroom.analysis import broken, templates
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
from headroom.analysis.diagnosis.rules import decide, growth
from headroom.analysis.diagnosis.rules.facts import Facts
from headroom.options.units import show_ms
from headroom.result import PERCENTILES, Error, Note, Result, Route, Server, Usage

_THE_SERVERS = (*PERCENTILES, "errors", "no_success", "route_fails", "falling_behind", "backlog")
_LONG_STEP = 0.02  # seconds on the loop at a time; other requests' latency then shows it
# A first request is often slow, so a habit takes this many requests and this share of them.
_HABIT_COUNT, _HABIT_SHARE = 3, 0.1
_NEARLY_ALL = 0.9  # these cannot all be some worker's first request


def explain(result: Result, profile: Profile, paths: Mapping[str, str]) -> None:
    named = add_costs([route for route in result.routes if not route.own], profile, paths)
    if versions := {status.runtime for status in profile.statuses.values()} - {""}:
        result.conditions["runtime"] = " and ".join(sorted(versions))
    if profile.usage:
        blame.drop_what_counts_twice(profile)
        result.server = _server(profile, result.duration_s, result.offered_rate or 1)
    if result.verdict == "pass":
        result.warnings += _early_warnings(profile)
    is_broken = any(c.verdict == "fail" and c.code in _THE_SERVERS for c in result.checks)
    if is_broken and result.verdict == "fail":
        finding = _cause(result, profile, named)
        result.diagnosis = finding.as_diagnosis()
        if result.server:
            result.server.shared_limit = finding.is_shared
            is_piling_up = result.has_reason("falling_behind", "backlog")
            if is_piling_up and finding.cause not in ("memory", "gc", "errors"):
                result.server.memory_growth = None  # the pile explains it


def add_costs(routes: list[Route], profile: Profile, paths: Mapping[str, str]) -> dict[str, str]:
    """Gives the server's name for each of them."""
    known = profile.routes()
    named = templates.match((route.name for route in routes), paths, known)
    for route in routes:
        if costs := known.get(named.get(route.name, "")):
            _set_costs(route, costs)
    return named


def unnamed_routes(routes: list[Route], profile: Profile) -> Iterator[Route]:
    """The costs of the routes that the server has no name for, together for each method."""
    known = profile.routes()
    for method in {r.name.partition(" ")[0] for r in routes if r.successes and r.cpu_ms is None}:
        if costs := known.get(f"{method} unmatched"):
            count = math.ceil(costs["requests"])
            route = Route(name=f"{method} (unnamed)", requests=count, failures=0, latency_ms=None)
            _set_costs(route, costs)
            yield route


def _set_costs(route: Route, costs: Costs) -> None:
    route.server_ms = {k: round(costs.each(k) * 1000, 3) for k in (*SPENT_ON, "other")}
    route.cpu_ms, route.queries = route.server_ms["cpu"], round(costs.each("queries"), 2)


def _cause(result: Result, profile: Profile, named: dict[str, str]) -> Finding:
    seen = symptoms.read(result, named)
    if profile.deaths:
        return findings.deaths(*profile.deaths.most_common(1)[0])
    if found := _backlog(result, profile):
        return found
    if not profile.usage or not (profile.groups or profile.samples or profile.refused_for):
        return symptoms.from_replies(result, seen)
    has_errors = result.has_reason("errors", "no_success", "route_fails")
    error = symptoms.commonest_error(result) if has_errors else None
    is_overloaded = result.failed_mostly(lambda each: each.is_overload)
    always_fails = any(route.fails_at_any_rate for route in broken.routes(result))
    if not error or is_overloaded or not (always_fails or seen.is_quick):
        finding = decide.cause(Facts(profile, seen, result.duration_s))
        # 503s that the service did not make for overload are the app's own.
        is_shedding = is_overloaded and bool(profile.refused or profile.refused_for)
        is_explained = finding.cause != "unknown" and not seen.is_quick
        if not error or seen.hangs or is_shedding or is_explained:
            return finding
        if finding.cause in ("db_pool", "db_query", "own_pool"):
            return finding
    return _errors(result, error, profile, named)


def _backlog(result: Result, profile: Profile) -> Finding | None:
    """It is only a symptom if the requests pile up too, or may be waiting for that queue."""
    found = growth.backlog(profile, result.duration_s)
    if not found or result.has_reason("falling_behind"):
        return None
    if found.pile.kind == "queue" and len(result.reasons) > 1:
        return None
    samples = profile.of("cpu", *WAITS, route=found.pile.name)
    worker = blame.leading({s: v for s, v in samples.items() if s.kind != "thread"}, blame.MOST)
    return findings.backlog(found.pile, str(found), worker.frame if worker else None)


def _errors(result: Result, error: Error, profile: Profile, named: dict[str, str]) -> Finding:
    finding = symptoms.errors(result, error)
    route = named.get(finding.route or "")
    finding.route = route or finding.route
    if suspect := blame.leading(profile.of("exceptions", route=route), blame.MOST):
        finding.seen += f": {suspect.detail} was raised"
        finding.frame, finding.advice = suspect.frame, "the server's log has the traceback."
        if suspect.detail == "MemoryError":
            finding.cause, finding.advice = "memory", "take less memory there, or raise the limit."
    return finding


def _early_warnings(profile: Profile) -> Iterator[Note]:
    if outgrown := growth.outgrown(profile):
        advice = "find what keeps that memory, as each new worker takes CPU to start"
        yield Note("memory_grows", f"{findings.outgrown(outgrown)}; {advice}")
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


def _server(profile: Profile, duration: float, rate: float) -> Server:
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
        profile.cpus,
        timeline,
        flames.boxes(profile.of("cpu", "blocked", "gc")),
        flames.boxes(profile.of(*WAITS)),
        max_streams=next((status.max_streams for status in profile.statuses.values()), None),
        memory_growth=growth.memory(profile, duration, rate) if duration else None,
        put_off=sum({u.worker: sum(u.piles.values()) for u in profile.usage}.values()),
    )
