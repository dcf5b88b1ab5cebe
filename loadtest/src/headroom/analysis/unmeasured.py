"""The one rule: whatever could change the answer, and was not measured, makes it inconclusive.

Every command finds such gaps from typed facts, and `check` here turns each into a doubt that says
what to do. A failure still outweighs them, as nothing unmeasured could undo it.
"""

import math
from collections.abc import Collection, Iterator
from typing import Literal

from headroom.analysis import broken
from headroom.result import Check, Result
from headroom.wire.messages import LONGEST_JOURNEY
from headroom.wire.tally import Ledger

Gap = Literal[
    "journey_too_long",
    "task_not_run",
    "unsteady_mix",
    "failed_its_only_try",
    "redirected",
    "put_off",
    "busy_machine",
    "too_rare",
    "undecided",
    "no_costs",
    "unfilled",
    "unapplied",
    "lost_index",
    "other_rows",
]

# What was not measured, and what to do about it.
_WORDS: dict[Gap, tuple[str, str]] = {
    "journey_too_long": (
        f"{{}} takes over {LONGEST_JOURNEY:g} s, so the later steps were not measured",
        "shorten that task's sleeps, or end its loop: the rate sets the load, and tasks repeat.",
    ),
    "task_not_run": (
        "{} never ran to its end",
        "see why users do not get through that task, or leave it out with --exclude-tags.",
    ),
    "unsteady_mix": (
        "the share of {} changed during the run, so no steady mix was measured",
        "raise --warmup, or make the tasks independent of how long the run has gone on.",
    ),
    "failed_its_only_try": (
        "{} was sent only once, and failed",
        "try that request by hand, or send more of it with a higher weight or --duration.",
    ),
    "redirected": (
        "every request of {} was redirected to the same page, which was measured instead",
        "log in, with -H or in on_start; if it is intended, call success() on the reply.",
    ),
    "put_off": (
        "{} answered 202, and the work that it puts off could not be seen",
        "add --metrics; if that work is done elsewhere, call success() on the reply.",
    ),
    "busy_machine": (
        "other work took the service's CPU at {}, so its own limit was not measured",
        "stop the other work on those CPUs, and run it again.",
    ),
    "too_rare": (
        "{} had too few successes to be compared",
        "raise that route's weight, --rate or --duration, and check that it works on both sides.",
    ),
    "undecided": (
        "the turns were too noisy to judge {}",
        "raise --duration, or run it again on a quieter machine.",
    ),
    "no_costs": (
        "the costs of {} could not be read, so CPU, queries and memory were not compared",
        "check its --metrics address, or leave that flag out to compare only the replies.",
    ),
    "unfilled": (
        "the seeding could not fill {}",
        "fill that table with your own function, or give it 0 rows, in loadtest/data.toml.",
    ),
    "unapplied": (
        "{} changed, but both sides ran on one database, which may not be migrated",
        "leave out DATABASE_URL, so that each side migrates a seeded copy of its own.",
    ),
    "lost_index": (
        "the index {} was dropped, and the load sent no query that used it",
        "add the request that needs that index to the locustfile; if none does, merge anyway.",
    ),
    "other_rows": (
        "the baseline was measured on another amount of data: {}",
        "give the tables the rows that they had then, or record a new baseline with --json.",
    ),
}
_MOST_NAMED = 4
# A route's requests are on average this far, as a share of the run, from where all the others are
# if its share doubles or halves from start to end.
_DRIFT = 0.055
_BEYOND_CHANCE = 4  # standard deviations


def check(gap: Gap, subjects: Collection[str]) -> Iterator[Check]:
    if subjects:
        names = sorted(subjects)
        more = f" and {len(names) - _MOST_NAMED} more" if len(names) > _MOST_NAMED else ""
        what, remedy = _WORDS[gap]
        message = what.format(", ".join(names[:_MOST_NAMED]) + more)
        yield Check(gap, "what was measured", "inconclusive", message, remedy)


def is_gap(check: Check) -> bool:
    return check.code in _WORDS


def of_tasks(ledger: Ledger) -> Iterator[Check]:
    journeys = ledger.journeys()
    yield from check("journey_too_long", journeys.too_long)
    yield from check("task_not_run", () if journeys.too_long else journeys.not_finished)


def of_replies(result: Result, ledger: Ledger, sees_inside: bool) -> Iterator[Check]:
    yield from check("failed_its_only_try", broken.tried_once(result))
    yield from check("redirected", _led_to_one_page(ledger))
    yield from check("put_off", () if sees_inside else ledger.accepted)


def of_mix(ledger: Ledger, duration: float) -> Iterator[Check]:
    """In a steady mix, each route's requests are spread over the run like all the others."""
    total, drifting = ledger.total, []
    for name, counts in ledger.by_route.items():
        count = counts.latency.total
        if others := count and total.latency.total - count:
            offset = counts.seconds / count - (total.seconds - counts.seconds) / others
            chance = math.sqrt((1 / count + 1 / others) / 12)
            if abs(offset) / duration > _DRIFT + _BEYOND_CHANCE * chance:
                drifting.append(name)
    return check("unsteady_mix", drifting)


def _led_to_one_page(ledger: Ledger) -> list[str]:
    """Such as a login or a consent page. One route alone may be meant to redirect."""
    routes: dict[str, list[str]] = {}
    for name, pages in ledger.redirected.items():
        (page, count), counts = pages.most_common(1)[0], ledger.by_route.get(name)
        if name.startswith("GET ") and counts and count >= counts.latency.total > 0:
            routes.setdefault(page, []).append(name)
    return [name for names in routes.values() if len(names) > 1 for name in names]
