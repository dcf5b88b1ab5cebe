"""The stretches of time in which the generator itself could not keep up."""

from bisect import bisect_left


class Stalls:
    def __init__(self) -> None:
        self._ends: list[float] = []
        self._lengths: list[float] = []
        self._totals: list[float] = []
        self._total = 0.0

    def add(self, start: float, end: float) -> None:
        """Stalls come in order and do not overlap."""
        self._total += end - start
        self._ends.append(end)
        self._lengths.append(end - start)
        self._totals.append(self._total)

    def until(self, time: float) -> float:
        """Seconds stalled before this time."""
        index = bisect_left(self._ends, time)
        if index == len(self._ends):
            return self._total
        return self._totals[index] - min(self._ends[index] - time, self._lengths[index])

    def forget(self, before: float) -> None:
        """Frees memory. `until` stays right for every later time."""
        index = bisect_left(self._ends, before)
        del self._ends[:index], self._lengths[:index], self._totals[:index]
