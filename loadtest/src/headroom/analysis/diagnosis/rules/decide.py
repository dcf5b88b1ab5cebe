"""The order of the rules.

A full CPU or a busy event loop makes every other wait look long, so those are looked at first.
"""

from headroom.analysis.diagnosis import findings
from headroom.analysis.diagnosis.blame import MOST, largest, leading
from headroom.analysis.diagnosis.findings import Finding
from headroom.analysis.diagnosis.profile import WAITS
from headroom.analysis.diagnosis.rules import loop, waits
from headroom.analysis.diagnosis.rules.facts import LOOP_FULL, ON_THE_LOOP, Facts, costliest
from headroom.analysis.diagnosis.rules.instance import Instance

_BLOCKED_QUEUEING = 0.4  # of the run; enough to keep any limit on requests full
# Shares of the requests' time.
_ON_A_STRAINED_LOOP = 0.2  # enough, as a strained loop also lengthens every other wait
_IN_ONE_WAIT = 0.45  # about half, with room for the error of sampling
_IN_POOL_QUEUES = 0.4  # these waits are near zero until a pool runs out
_IN_SLOW_QUERIES = 0.6  # more than half, as healthy routes spend much of their time in queries

_CLOGGING_QUERY = 0.02  # seconds, as the mean of all queries, the quick ones included
_LEAST_SEEN_SLOW = 0.25  # of the slow requests that the load saw; workers measure only a sample

# The service's reasons for a refusal.
_QUEUES = ("queue", "threads", "database")
_LIMITS = {
    "route": "a route's limit in nginx/custom/",
    "streams": "MAX_STREAMS",
    "uploads": "MAX_UPLOADS",
    "bodies": "MAX_BODY_MEMORY",
}


def cause(facts: Facts) -> Finding:
    instance = Instance(facts)
    return instance.with_its_troubles(instance.cause() or _in_the_workers(facts))


def _in_the_workers(facts: Facts) -> Finding:
    symptoms = facts.symptoms
    is_refusing = facts.profile.refused > symptoms.failures * MOST
    if facts.refused_for in _QUEUES and not symptoms.hangs:
        return _shedding(facts)
    if is_refusing and symptoms.is_quick:
        facts.take_all_as_slow()
    slow = facts.slow
    if symptoms.hangs and facts.busy < LOOP_FULL:
        return _by_samples(facts)
    if not slow["requests"] >= facts.all["requests"] * symptoms.slow_share * _LEAST_SEEN_SLOW > 0:
        return loop.long_pauses(facts) or findings.outside_the_workers()
    if _loop_is_the_limit(facts):
        return loop.cause(facts)
    if is_refusing and symptoms.is_quick and not _is_queueing(facts):
        return _limit(facts)
    is_strained = (
        facts.cpu_share >= loop.CPU_STRAINED or facts.blocked_share >= loop.BLOCKED_STRAINED
    )
    waits_outside = slow.share("query", "outbound") >= MOST
    enough = _ON_A_STRAINED_LOOP if is_strained and not waits_outside else MOST
    if slow.share(*ON_THE_LOOP) >= enough:
        return loop.cause(facts)
    parts = {kind: slow.spent_on(kind) for kind in WAITS}
    kind = largest(parts)
    related = ("connection", "query") if kind in ("connection", "query") else (kind,)
    if sum(parts[each] for each in related) < slow["total"] * _IN_ONE_WAIT:
        return _limit(facts) if is_refusing else findings.no_one_cause()
    route = costliest(facts.slow_routes, kind)[0]
    return waits.cause(facts, waits.pool_filled_by(facts, kind, route) or kind, route)


def _shedding(facts: Facts) -> Finding:
    """The service says which queue it was."""
    facts.take_all_as_slow()
    if facts.refused_for == "queue" or _loop_is_the_limit(facts):
        return loop.cause(facts)
    return waits.threads(facts) if facts.refused_for == "threads" else waits.connections(facts)


def _loop_is_the_limit(facts: Facts) -> bool:
    is_full = facts.busy >= LOOP_FULL or facts.cpu_share >= loop.CPU_FULL
    return is_full and not facts.waits_for_its_own_sake()


def _is_queueing(facts: Facts) -> bool:
    """Then a limit only does its job, and what they queue for is the cause."""
    slow_queries = facts.all["query"] > facts.all["queries"] * _CLOGGING_QUERY
    return (
        facts.all.share("thread", "connection") >= _IN_POOL_QUEUES
        or facts.blocked_share >= _BLOCKED_QUEUEING
        or (slow_queries and facts.all.share("query") >= _IN_SLOW_QUERIES)
    )


def _by_samples(facts: Facts) -> Finding:
    """Requests that never end have no costs yet, but they are sampled."""
    if not (suspect := leading(facts.profile.of(*WAITS, "blocked"), MOST)):
        return findings.no_one_cause()
    if suspect.kind == "blocked":
        return findings.blocked(suspect, facts.blocked_share, facts.profile.worker_model)
    return waits.cause(facts, suspect.kind, suspect.route)


def _limit(facts: Facts) -> Finding:
    if facts.refused_for in _LIMITS:
        return findings.other_limit(_LIMITS[facts.refused_for], facts.cpu_share)
    route, share = costliest(facts.routes, "total")
    most = max(status.max_in_flight for status in facts.profile.statuses.values())
    return findings.in_flight_limit(most, facts.cpu_share, route if share >= MOST else None)
