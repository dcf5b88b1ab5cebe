"""Compares the slowest requests. One turn has too few for a percentile, so the turns are pooled."""

import math
from collections.abc import Iterable, Sequence

from headroom.analysis.comparison.figures import Outcome
from headroom.wire.histogram import Histogram

_WORSE_SHARE, _WORSE_MS = 0.5, 20
_LEAST_BEYOND = 2  # samples past a percentile
# A pause of the machine hits one side's turn, so each side is spared its worst in so many.
_TURNS_FOR_A_PAUSE = 12
_BY_CHANCE = 0.002


def compare(percent: float, pairs: Sequence[tuple[Histogram, Histogram]]) -> Outcome:
    base, new = zip(*pairs, strict=True)
    if (
        min(sum(turn.total for turn in side) for side in (base, new)) * (1 - percent / 100)
        < _LEAST_BEYOND
    ):
        return Outcome(None, None)
    was, now = (_pooled(_without_pauses(side)).percentile(percent) for side in (base, new))
    limit = was + max(was * _WORSE_SHARE, _WORSE_MS)
    if now <= limit:
        return Outcome(was, now)
    shares = [(_beyond(limit, old), _beyond(limit, turn)) for old, turn in pairs]
    worse, better = sum(b > a for a, b in shares), sum(b < a for a, b in shares)
    chance = sum(math.comb(worse + better, n) for n in range(better + 1)) / 2 ** (worse + better)
    if chance < _BY_CHANCE:
        return Outcome(was, now, "worse", growth=now / limit)
    return Outcome(was, now, "undecided", is_clear=False)


def _without_pauses(turns: Sequence[Histogram]) -> list[Histogram]:
    ranked = sorted((turn for turn in turns if turn.total), key=lambda turn: max(turn.counts))
    return ranked[: len(ranked) - len(ranked) // _TURNS_FOR_A_PAUSE]


def _pooled(turns: Iterable[Histogram]) -> Histogram:
    pooled = Histogram()
    for turn in turns:
        pooled.merge(turn)
    return pooled


def _beyond(ms: float, turn: Histogram) -> float:
    return 1 - turn.within(ms) / turn.total if turn.total else 0.0
