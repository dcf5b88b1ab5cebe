"""What kept the workers' event loops busy: computing, a blocking call, or the collector."""

from headroom.analysis.diagnosis import blame, findings
from headroom.analysis.diagnosis.blame import MOST, STANDS_OUT, Suspect, largest, leading
from headroom.analysis.diagnosis.findings import Finding
from headroom.analysis.diagnosis.profile import BACKGROUND, Costs, Sample
from headroom.analysis.diagnosis.rules.facts import (
    LOOP_FULL,
    ON_THE_CRITICAL_PATH,
    Facts,
    costliest,
)

# Shares of the CPU that the workers may use.
_CPU_STARVED = 0.3  # a loop that is busy on less has lost its CPU to other processes
_CPU_FULL_IF_BUSY = 0.45  # a busy loop that gets this much is at its own limit
CPU_STRAINED = 0.5  # from here, bursts begin to queue
CPU_FULL = 0.75  # nginx and the kernel take most of the rest
# Shares of the run in which the event loop was busy, or blocked.
_LOOP_IDLE = 0.5  # below it, only a long turn or a pause can make a queue
BLOCKED_STRAINED = 0.2  # each blocked turn is long, so it harms sooner than CPU use does
# Shares of the latency limit.
_HARMFUL_TURN = 0.1  # shorter turns cannot queue up to the limit on an idle loop
_LONG_TURN = 0.25  # its route is then the cause, even with a small share of the CPU
_LONG_PAUSE = 0.5

_HOT_FUNCTION = 0.25  # of the CPU samples; to mend a function with less would gain little
_LEAST_SAMPLED = 0.3  # of the CPU; the loop's own work and the profiler's are in no sample
_SIMILAR_COST = 3  # times more or less, since a rare route has few samples
_ONE_LINE = 0.8  # of the collections; the collector starts by itself at any line
_DATABASE_PACKAGES = ("sqlalchemy/", "psycopg", "asyncpg/", "django/db/")


def cause(facts: Facts) -> Finding:
    profile = facts.profile
    is_full = facts.cpu_share >= (_CPU_FULL_IF_BUSY if facts.busy >= LOOP_FULL else CPU_FULL)
    collecting = sum(sum(usage.collections) for usage in facts.usage)
    # A collection on another thread stops the loop too, which then does not look busy.
    if collecting > facts.cpu * STANDS_OUT and max(facts.busy, facts.cpu_share) >= _LOOP_IDLE:
        return _collector(facts)
    if not is_full and (found := long_pauses(facts)):
        return found
    # Before the loop is full, a few long turns on it delay more requests than many short ones.
    harm = {
        (kind, route): sum(group[kind] * group.each(kind) for group in groups.values())
        for route, groups in profile.groups.items()
        for kind in ("cpu", "blocked")
    }
    if not harm:
        return _background(facts, must_outweigh=False) or findings.pause()
    kind, route = largest(harm)
    longest_turn = max(group.each(kind) for group in profile.groups[route].values())
    has_long_turns = longest_turn >= facts.symptoms.slow * _HARMFUL_TURN
    if found := _background(facts, must_outweigh=is_full or has_long_turns):
        return found
    if is_full:
        kind = "blocked" if facts.blocked_share > facts.busy * MOST else "cpu"
    elif not has_long_turns and (facts.busy < _LOOP_IDLE or facts.cpu_share < _CPU_STARVED):
        if kind == "cpu" or facts.blocked_share < BLOCKED_STRAINED:
            return findings.pause()
    elif not _is_enough(facts, facts.all[kind]):
        return findings.pause()
    works_little = facts.slow.share("cpu") < ON_THE_CRITICAL_PATH
    if kind == "cpu" and facts.cpu_share < _CPU_STARVED and works_little and not has_long_turns:
        return findings.pause()
    if kind == "cpu" and is_full and (sampled := _sampled_share(facts)) < _LEAST_SAMPLED:
        return findings.unsampled_cpu(facts.cpu_share, sampled)
    if kind == "cpu":
        stands_out = not is_full and longest_turn >= facts.symptoms.slow * _LONG_TURN
        return _cpu(facts, profile.of("cpu", route=route if stands_out else None))
    suspect = leading(profile.of("blocked"), STANDS_OUT)
    return _blocked(facts, suspect) if suspect else findings.pause()


def _is_enough(facts: Facts, seconds: float) -> bool:
    """Whether holding the loops for so long can have made that many requests slow."""
    return seconds >= facts.seconds * facts.symptoms.slow_share * MOST


def _sampled_share(facts: Facts) -> float:
    """On threads, only the measured requests are sampled, and a few costly ones may be missed."""
    profile = facts.profile
    return sum(profile.of("cpu", "gc").values()) / sum(usage.cpu for usage in profile.usage)


def long_pauses(facts: Facts) -> Finding | None:
    least = facts.symptoms.slow * _LONG_PAUSE
    paused = sum(pause for usage in facts.usage for pause in usage.collections if pause >= least)
    is_enough = _is_enough(facts, paused) and paused > facts.all["blocked"]
    return _collector(facts) if is_enough else None


def _collector(facts: Facts) -> Finding:
    pauses = [pause for usage in facts.usage for pause in usage.collections]
    suspect = leading(facts.profile.of("gc"), _ONE_LINE)
    is_called = suspect and suspect.is_mostly(lambda sample: sample.detail == "called")
    frame = suspect.frame if suspect and is_called else None
    return findings.collector(max(pauses), sum(pauses) / facts.cpu, frame)


def _background(facts: Facts, must_outweigh: bool) -> Finding | None:
    suspect = leading(facts.profile.of("cpu", "blocked", route=BACKGROUND), MOST)
    if not suspect or not _is_enough(facts, suspect.value):
        return None
    if must_outweigh and suspect.value < facts.all["cpu"] + facts.all["blocked"]:
        return None
    if suspect.kind == "blocked":
        return _blocked(facts, suspect)
    return findings.background_cpu(suspect, min(suspect.value / facts.cpu, 1))


def _blocked(facts: Facts, suspect: Suspect) -> Finding:
    return findings.blocked(suspect, facts.blocked_share, facts.profile.worker_model)


def _cpu(facts: Facts, samples: dict[Sample, float]) -> Finding:
    profile, total = facts.profile, sum(samples.values())
    named = [suspect for suspect in blame.suspects(samples) if suspect.frame]
    if not named or named[0].value < total * _HOT_FUNCTION:
        sampled = Suspect(profile.of("cpu")).routes
        costs = {route: Costs([{"cpu": value}]) for route, value in sampled.items()}
        return findings.spread_cpu(*costliest(costs or facts.routes, "cpu"), facts.cpu_share)
    suspect = named[0]
    if suspect.route == BACKGROUND:
        return findings.background_cpu(suspect, suspect.value / total)
    if suspect.is_mostly(_is_in_database_client):
        if not profile.of("queries", route=suspect.route):
            return findings.uncounted_queries(suspect)
        if repeated := blame.repeated_query(profile, suspect.route):
            return findings.repeated_query(suspect.route, *repeated, is_shared=False)
    everywhere = next(
        other
        for other in blame.suspects(profile.of("cpu"))
        if other.lines.keys() & suspect.lines.keys()
    )
    share = everywhere.value / sum(profile.of("cpu").values())
    return findings.cpu(suspect, share, facts.cpu_share, _is_shared(facts, everywhere))


def _is_shared(facts: Facts, suspect: Suspect) -> bool:
    """Whether several routes pay about as much for it, as they all do for a middleware."""
    each = {}
    for route, costs in facts.routes.items():
        # A full worker has few samples, so they give only a share of the CPU that was measured.
        sampled = sum(facts.profile.of("cpu", route=route).values())
        share = suspect.routes.get(route, 0) / sampled if sampled else 1
        each[route] = costs.each("cpu") * share
    typical = each.get(suspect.route, 0)
    low, high = typical / _SIMILAR_COST, typical * _SIMILAR_COST
    return sum(0 < low <= cost <= high for cost in each.values()) > 1


def _is_in_database_client(sample: Sample) -> bool:
    return any(frame.file.startswith(_DATABASE_PACKAGES) for frame in sample.stack)
