"""What the slow requests waited for.

A wait for a thread or a connection is blamed on whatever holds those, not on whoever waits. More
replicas are said not to help only if the wait behind the app's own pool breaks the limit by itself.
"""

from collections.abc import Mapping

from headroom.analysis.diagnosis import blame, findings
from headroom.analysis.diagnosis.blame import MOST, STANDS_OUT, Suspect, leading
from headroom.analysis.diagnosis.findings import Finding
from headroom.analysis.diagnosis.profile import Costs, Sample
from headroom.analysis.diagnosis.rules import loop
from headroom.analysis.diagnosis.rules.facts import Facts

_SLOW_QUERY = 0.01  # seconds; a lookup by index is far quicker
_SIMILAR = 3  # times more or less
_HOLDER_TO_QUERIES = 0.5  # an idle transaction is to blame once it rivals the queries' time
_IN_A_QUEUE = 0.25  # of a wait; a pool or a lock with room takes next to none
_TIPS_OVER = 0.15  # of the slow requests' time; a call in time leaves 0.2 of the limit or more
_ONE_LINE = 0.65  # of a route's time in queries
_LOCKING = ("UPDATE", "DELETE", "INSERT", "SELECT FOR UPDATE")


def cause(facts: Facts, kind: str, route: str) -> Finding:
    if kind == "thread":
        return threads(facts)
    if kind == "connection":
        return connections(facts)
    samples = facts.profile.of(kind, route=route)
    if kind == "query":
        return _query(facts, route, leading(samples, STANDS_OUT) or Suspect())
    if found := _own_queue(facts, kind, route):
        return found
    suspect = leading(_behind_the_queues(samples), STANDS_OUT) or Suspect()
    if kind == "outbound" or suspect.is_on_socket:
        seconds = facts.typical(route, kind) * (1 - _share(samples, "pool", "our_pool", "lock"))
        # With no samples, the wait may have been for the client's own pool.
        is_shared = bool(samples) and (seconds >= facts.too_slow or facts.symptoms.hangs)
        return findings.downstream(route, suspect, seconds, is_shared)
    return findings.unexplained_wait(route, suspect)


def pool_filled_by(facts: Facts, kind: str, route: str) -> str | None:
    """A wait that is in time by itself breaks the limit through the queue for what it holds."""
    seconds, samples = facts.typical(route, kind), facts.profile.of(kind, route=route)
    if kind not in ("outbound", "other") or seconds >= facts.too_slow:
        return None
    behind = _behind_the_queues(samples)
    held = {
        "connection": sum(value for sample, value in behind.items() if sample.in_transaction),
        "thread": sum(value for sample, value in behind.items() if sample.in_thread),
    }
    for pool, value in held.items():
        if value > sum(samples.values()) * MOST and facts.slow.share(pool) >= _TIPS_OVER:
            return pool
    return None


def _share(samples: Mapping[Sample, float], *details: str) -> float:
    total = sum(samples.values())
    return sum(v for s, v in samples.items() if s.detail in details) / total if total else 0.0


def _behind_the_queues(samples: Mapping[Sample, float]) -> dict[Sample, float]:
    return {
        s: value for s, value in samples.items() if s.detail not in ("pool", "our_pool", "lock")
    }


def _own_queue(facts: Facts, kind: str, route: str) -> Finding | None:
    """A wait for the app's own lock or pool, unless what is behind that is too slow by itself."""
    samples, costs = facts.profile.of(kind, route=route), facts.routes.get(route) or Costs()
    details = ("lock", "pool", "our_pool")
    queued = _share(samples, *details)
    behind = costs.each(kind) * (1 - queued) + (costs.each("outbound") if kind == "other" else 0)
    is_on_socket = kind == "outbound" or costs.each("outbound") >= facts.too_slow
    if queued < (_IN_A_QUEUE if kind == "outbound" else STANDS_OUT):
        return None
    if behind >= facts.too_slow and is_on_socket:
        return None if kind == "outbound" else cause(facts, "outbound", route)
    suspect = leading({s: value for s, value in samples.items() if s.detail in details})
    assert suspect
    if suspect.detail == "lock":
        return findings.lock(suspect, facts.typical(route, kind) * queued)
    return findings.own_pool(suspect, facts.typical(route, kind) * queued)


def _query(facts: Facts, route: str, suspect: Suspect) -> Finding:
    seconds = facts.typical(route, "query")
    is_shared = seconds >= facts.too_slow or facts.symptoms.hangs
    each = [
        costs["query"] / costs["queries"] for costs in facts.routes.values() if costs["queries"]
    ]
    is_in_many_lines = max(suspect.lines.values(), default=0) < suspect.value * _ONE_LINE
    holder = _holder(facts) if suspect.detail in _LOCKING else None
    are_alike = each and min(each) >= max(_SLOW_QUERY, max(each) / _SIMILAR)
    if are_alike and (len(each) > 1 or is_in_many_lines) and not holder:
        return findings.every_query(min(each), is_shared)
    if repeated := blame.repeated_query(facts.profile, route):
        return findings.repeated_query(route, *repeated, is_shared=is_shared)
    if suspect.detail in _LOCKING:
        return findings.locked_row(route, suspect, seconds, holder, is_shared or bool(holder))
    return findings.slow_query(route, suspect, seconds, is_shared)


def _holder(facts: Facts) -> Suspect | None:
    """What keeps a transaction open while it sends no query."""
    idle = facts.profile.of("outbound", "other", "blocked")
    return leading({sample: value for sample, value in idle.items() if sample.in_transaction})


def connections(facts: Facts) -> Finding:
    queries, waits = facts.profile.of("query"), facts.profile.of("connection")
    holder, asker, share = _holder(facts), leading(queries), facts.slow.share("connection")
    if holder and holder.value >= sum(queries.values()) * _HOLDER_TO_QUERIES:
        return findings.held_connections(holder, share)
    if not asker:
        return findings.no_connection()
    costs = facts.routes.get(asker.route)
    is_in_time = costs and costs.each("query") < facts.too_slow
    waiter = leading({sample: value for sample, value in waits.items() if sample.detail == "pool"})
    if waiter and is_in_time and _share(waits, "pool") >= MOST:
        return findings.own_pool(waiter, facts.typical(waiter.route, "connection"))
    is_slow = not costs or costs["query"] > costs["queries"] * _SLOW_QUERY
    if is_slow or blame.repeated_query(facts.profile, asker.route):
        return _query(facts, asker.route, asker)
    # A worker that is short of CPU holds each connection for longer, and more would not help.
    is_strained = facts.cpu_share >= loop.CPU_STRAINED
    return findings.no_one_cause() if is_strained else findings.too_few_connections(share)


def threads(facts: Facts) -> Finding:
    working = facts.profile.of("cpu", "connection", "query", "outbound", "other")
    holder = leading({sample: value for sample, value in working.items() if sample.in_thread})
    if not holder:
        return findings.no_one_cause()
    if holder.kind == "cpu":
        return loop.cause(facts)
    if holder.kind in ("connection", "query"):
        return cause(facts, holder.kind, holder.route)
    # More threads would only join that queue, or wait just as long for that call.
    if found := _own_queue(facts, holder.kind, holder.route):
        return found
    if facts.typical(holder.route, "outbound") >= facts.too_slow:
        return cause(facts, holder.kind, holder.route)
    return findings.threads(holder, facts.slow.share("thread"), facts.profile.worker_model)
