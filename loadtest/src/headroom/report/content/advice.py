"""The last line of every report: what to do next."""

from collections.abc import Callable

from headroom.analysis import broken
from headroom.result import Result

_ADD_TARGET = "add --target with the rate that you expect, to size a fleet."
_MEND_OR_LOOSEN = "fix the errors or the slowest route, or loosen the limits."
_FIND_THE_SHARED = "look for what the replicas share: a lock, a store, a service that they call."
_FOR_REASON = {
    "interrupted": "run it again, to the end.",
    "worker_lost": "find out why the load process stopped responding, then run it again.",
    "no_recovery": "read the server's log: it should come back by itself after overload.",
    "generator": "give the load more CPUs, with --processes, --workers or --in-cluster.",
    "out_of_steps": "run it again from a --rate near the capacity.",
    "unsteady": "look for pauses that recur, or for other work on the machine, and run it again.",
    "stopped": "see why the locustfile ended the load, and run it again.",
    "exit_code": "the locustfile failed the run: see which of its own conditions was not met.",
    "own_failure": "the locustfile reported a failure before or after the load: fix its cause.",
    "listener_raised": "fix that listener in the locustfile.",
    "route_missing": "a route in capacity.toml matched nothing: use its name in the routes table.",
    "route_fails": "fix that route, or give it a max-errors of its own in capacity.toml.",
    "no_requests": "raise --rate or --duration.",
    "no_success": "check the address and the server's log: nothing worked.",
    "regression": "find what changed since the baseline, or record a new one with --json.",
    "node_cpu": "give the replicas more nodes or lower CPU limits, and run it again.",
    "max_rate": "raise --max-rate, and run it again.",
    "no_capacity": _MEND_OR_LOOSEN,
    "efficiency": _FIND_THE_SHARED,
    "out_of_reach": _FIND_THE_SHARED,
    "unverified": "the fleet is too large to verify: add a count nearer to its size to --replicas.",
    "unwell": "the limits did not hold before the drill acted: lower the rate, or add replicas.",
    "lost": "raise DRAIN_DELAY above the time that the balancer takes to drop a replica.",
    "not_replaced": "read the new replica's log and events.",
    "no_scale_up": "see `kubectl describe hpa`; if the replicas were not busy, raise --rate.",
}
_AFTER_COMPARISON = {
    "pass": "nothing needs to be done.",
    "fail": "if the cost is unintended, find it in the flame graphs of `headroom check --html`.",
    "inconclusive": "check that the requests succeed on both versions, or raise --rate.",
}
# What to do after a drill that passed, and after one that broke a limit.
_AFTER_DRILL = {
    "scale": (_ADD_TARGET, "add replicas."),
    "rollout": ("rehearse a crash with the kill drill.", "add replicas, or warm new ones up."),
    "kill": ("keep this many replicas for this rate.", "add a replica, or check the probes."),
    "autoscale": (
        "keep minReplicas high enough for the load that can arrive while new pods start.",
        "raise maxReplicas, or lower the autoscaler's target.",
    ),
}


def next_step(result: Result, quote: Callable[[str], str] = str) -> str:
    """`quote` is applied to text that came from the server or the locustfile."""
    usual = _without_diagnosis(result, quote)
    found = result.diagnosis
    if not found or (
        not found.proof and (result.verdict == "inconclusive" or _for_errors(result, quote))
    ):
        return usual
    if found.cause in ("unknown", "errors") and not result.server:
        return usual
    advice = quote(found.advice)
    if found.proof:
        return f"{advice} {quote(found.proof)}"
    if result.server and result.server.shared_limit:
        return f"{advice} More replicas will not help, as they would share this limit."
    return f"{advice} Or {usual}" if result.verdict == "pass" else advice


def _for_errors(result: Result, quote: Callable[[str], str]) -> str | None:
    if result.verdict == "fail" and result.has_reason("errors", "no_success", "route_fails"):
        return _for_broken_route(result, quote) or _for_wrong_requests(result)
    return None


def _without_diagnosis(result: Result, quote: Callable[[str], str]) -> str:
    code = result.reasons[0].code if result.reasons else None
    if remedy := next((check.remedy for check in result.checks if check.code == code), None):
        return remedy
    if result.command == "compare" and code in (None, "regression", "errors", "no_requests"):
        return _AFTER_COMPARISON[result.verdict]
    if code:
        if fix := _for_errors(result, quote):
            return fix
        if code == "lost" and (fix := _for_lost_requests(result)):
            return fix
        if code in _FOR_REASON:
            return _FOR_REASON[code]
        if result.drill:
            return _AFTER_DRILL[result.drill.kind][1]
        if result.command == "peak":
            return "read the server's log, or try fewer --connections."
        if result.command == "find":
            return _MEND_OR_LOOSEN
        return "run `headroom find` to see what rate holds."
    if result.server and result.server.memory_growth:
        return "find what keeps that memory, or show with a longer --duration that it levels off."
    if result.sizing:
        target, replicas = result.sizing.target, result.sizing.replicas
        deploy = f"deploy {replicas} replicas"
        if needed := result.sizing.db_limit_needed:
            limits = "PostgreSQL's max_connections and the chart's database.maxConnections"
            deploy = f"raise {limits} to allow {needed}; then {deploy}"
        if result.drill:
            checked = result.offered_rate == target
            return f"{deploy}{'' if checked else ', or try them with --verify'}."
        return f"{deploy}, and prove it with `headroom check --rate {target:.10g}`."
    if result.drill:
        return _AFTER_DRILL[result.drill.kind][0]
    if result.limited_by == "max_rate":
        return "raise --max-rate to find the server's own limit."
    if result.command == "find":
        return _ADD_TARGET
    return "run `headroom find` to see the highest rate that holds the limits."


def _for_broken_route(result: Result, quote: Callable[[str], str]) -> str | None:
    for route in broken.routes(result):
        # Where everything fails, the cause is seldom in one route.
        is_alone = result.successes or route.error.status or len(result.routes) < 2
        if route.fails_at_any_rate and is_alone:
            fix = _for_wrong_requests(result) or "fix that first: no lower rate will help."
            return f"{quote(str(route))}; {fix}"
    return None


def _for_lost_requests(result: Result) -> str | None:
    """A pod that stops too soon breaks connections. It does not answer 503, or fall silent."""
    by_pods = result.drill.failures_by_pods if result.drill else {}
    if by_pods and by_pods["new"] >= by_pods["old"]:
        return (
            "the new pods failed while they were cold: warm the app up before it is ready, "
            "or unset MAX_IN_FLIGHT. DRAIN_DELAY will not help."
        )
    # A balancer also answers 504 when it sends to a pod that has gone.
    if result.failed_mostly(lambda error: error.is_overload and error.status != 504):
        return "pods were overloaded during the rollout: add replicas, or warm new ones up."
    return None


def _for_wrong_requests(result: Result) -> str | None:
    """No lower rate fixes a request that the service does not know, or does not allow."""
    if result.failed_mostly(lambda error: error.status in (404, 405)):
        return "most failures are 404 or 405: put your own routes in the locustfile, or the URL."
    if result.failed_mostly(lambda error: error.kind == "login"):
        return "log in with -H, or in the locustfile's on_start."
    if result.failed_mostly(lambda error: error.status in (401, 403)):
        return "most failures are 401 or 403: log in with -H, or in the locustfile's on_start."
    return None
