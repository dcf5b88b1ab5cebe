"""Weights that give each operation its share, though some tasks send several. Pure."""

from collections import Counter
from collections.abc import Collection, Mapping

# Locust keeps a task in its list as many times as its weight, so the least total that is exact
# enough is used.
_TOTALS = (1_000, 10_000, 100_000, 1_000_000)
_MULTIPLES = (1, 2, 3, 6, 12)
_MOST_ERROR = 0.01


def runs(
    sends: Mapping[str, Counter[str]], wanted: Mapping[str, float], capped: Collection[str]
) -> dict[str, float]:
    """How often to run each task. A task's key is its operation, or the name of a journey.

    What a task sends for another operation counts towards that one's share. It may exceed the
    share, unless the operation is `capped`: then the tasks that need it run less often.
    """
    journeys = [key for key in sends if key not in sends[key]]
    asked = {key: wanted.get(key, 0) for key in sends}
    for key in journeys:  # as often as its rarest step
        shares = [wanted[name] / count for name, count in sends[key].items() if wanted.get(name)]
        asked[key] = min(shares, default=len(journeys)) / len(journeys)
    for name in capped:
        users = [key for key in sends if key != name and sends[key][name]]
        needed = sum(asked[key] * sends[key][name] for key in users)
        if wanted and needed > wanted.get(name, 0):
            asked |= {key: asked[key] * wanted.get(name, 0) / needed for key in users}
    sent: dict[str, float] = {}
    found = {}
    for key in sorted(sends, key=lambda each: -sends[each].total()):
        found[key] = max(round(asked[key] - sent.get(key, 0), 9), 0)
        for name, count in sends[key].items():
            sent[name] = sent.get(name, 0) + found[key] * count
    return {key: found[key] for key in sends if found[key]}


def requests(sends: Mapping[str, Counter[str]], runs: Mapping[str, float]) -> dict[str, float]:
    sent: dict[str, float] = {}
    for key, times in runs.items():
        for name, count in sends[key].items():
            sent[name] = sent.get(name, 0) + times * count
    return sent


def weights(runs: Mapping[str, float]) -> dict[str, int]:
    total = sum(runs.values())
    scales = [most / total for most in _TOTALS]
    scales += [each for each in _MULTIPLES if each < scales[-1]]
    for scale in sorted(scales):
        found = {key: max(round(times * scale), 1) for key, times in runs.items()}
        whole = sum(found.values())
        if sum(abs(found[key] / whole - runs[key] / total) for key in runs) < _MOST_ERROR:
            break
    return found
