"""The lines that say what a scenario does, and what it leaves out."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from headroom.commands.scenario.api.client import NO_SUCH_HOST, TO_HTTPS, Unusable
from headroom.commands.scenario.plan import Plan
from headroom.commands.scenario.traffic.har import Recording
from headroom.commands.scenario.traffic.journey import Journey
from headroom.commands.scenario.traffic.tally import Traffic

_MOST_LISTED, _MOST_ALIKE, _MOST_LACKING = 200, 8, 5
_SHORT_LOG = 100_000


def operations(plan: Plan, traffic: Traffic | None) -> Iterator[str]:
    shown = sorted(plan.operations, key=lambda each: -traffic.counts[each] if traffic else 0)
    for each in shown[:_MOST_LISTED]:
        yield f"  {traffic.counts[each] / traffic.total:6.1%}  {each}" if traffic else f"  {each}"
    if len(shown) > _MOST_LISTED:
        yield f"  and {len(shown) - _MOST_LISTED:,} more"
    if others := plan.on_the_way():
        yield "The tasks also need these:"
        yield from (f"  {name}" for name in others)


def journey(made: Journey, recording: Recording) -> Iterator[str]:
    yield f"From {made.name}, a journey of {made.sends.total()} requests:"
    yield from (f"  {name}" for name in made.sends)
    yield from left_out(f"Requests left out of {made.name}", recording.left_out)


def failures(failed: Iterable[tuple[str, Unusable]]) -> Iterator[str]:
    alike = defaultdict[str, list[str]](list)
    for name, refusal in failed:
        alike[str(refusal).replace(name, "")].append(f"  {name}: {refusal}")
    if alike:
        yield "Left out, as they could not be made to work:"
    for lines in (list(dict.fromkeys(each)) for each in alike.values()):
        yield from lines[:_MOST_ALIKE]
        if len(lines) > _MOST_ALIKE:
            yield f"  and {len(lines) - _MOST_ALIKE:,} more, for the same reason"


def common_cause(refusals: list[Unusable]) -> str | None:
    """Of a service on which nothing works."""
    if any(TO_HTTPS in str(each) for each in refusals):
        return TO_HTTPS
    statuses = [each.status for each in refusals if each.status]
    if len(statuses) > 1 and set(statuses) == {400}:
        return f"every request gave 400; {NO_SUCH_HOST}"
    return None


def left_out(title: str, counts: Counter[str]) -> Iterator[str]:
    if counts := +counts:
        yield f"{title}: {counts.total():,}"
    for why, count in counts.most_common():
        yield f"  {why}: {count:,}"


def values(file: Path, samples: dict[str, list[Any]]) -> Iterator[str]:
    yield f"Values from the traffic are in {file}. They may be personal, so git ignores them."
    if 0 < (count := sum(map(len, samples.values()))) < _SHORT_LOG:
        yield (
            f"They are of only {count:,} reads, which a longer run repeats. If a cache can hold "
            "them all, use a longer log."
        )


def of_traffic(plan: Plan, traffic: Traffic) -> Iterator[str]:
    for name, count in plan.lacking().most_common(_MOST_LACKING):
        yield f"  not covered: {count / traffic.total:6.1%}  {name}"
    for name, share in plan.excess().items():
        wanted = plan.wanted.get(name, 0) / traffic.total
        yield f"  {name} is {share:.1%} of the load, not {wanted:.1%}, as other tasks need it"
