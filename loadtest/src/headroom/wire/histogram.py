"""Latencies in DDSketch's buckets, kept sparse so that they travel as JSON and merge exactly."""

import math

from ddsketch.mapping import LogarithmicMapping
from msgspec import Struct

RELATIVE_ERROR = 0.004
_BUCKETS = LogarithmicMapping(RELATIVE_ERROR)
_SMALLEST_MS = 0.01
_PER_LOG = 1 / math.log(_BUCKETS.gamma)


def bucket(ms: float) -> int:
    """What `_BUCKETS.key` gives, in a fraction of the time."""
    return math.ceil(math.log(ms if ms > _SMALLEST_MS else _SMALLEST_MS) * _PER_LOG)


class Histogram(Struct):
    counts: dict[int, int] = {}

    def add(self, bucket: int, count: int = 1) -> None:
        """A negative count takes samples back."""
        if total := self.counts.pop(bucket, 0) + count:
            self.counts[bucket] = total

    def merge(self, other: "Histogram") -> None:
        for key, count in other.counts.items():
            self.add(key, count)

    @property
    def total(self) -> int:
        return sum(self.counts.values())

    def within(self, ms: float) -> int:
        limit = bucket(ms)
        return sum(count for key, count in self.counts.items() if key <= limit)

    def mean(self) -> float:
        weighted = sum(float(_BUCKETS.value(key)) * count for key, count in self.counts.items())
        return round(weighted / self.total, 4)

    def percentile(self, percent: float) -> float:
        """The least latency that this share of the samples does not exceed."""
        remaining = math.ceil(round(self.total * percent / 100, 6))
        for key in sorted(self.counts):
            remaining -= self.counts[key]
            if remaining <= 0:
                return round(float(_BUCKETS.value(key)), 5)
        raise ValueError("an empty histogram has no percentiles")
