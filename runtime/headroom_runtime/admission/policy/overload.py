"""What began the shedding, and whether a trial shows that it is over. All rates are a second."""

from dataclasses import dataclass

CHANCE = 0.1  # an excess of arrivals, as a share of starts, that is too small to mean anything
BUNCHING = 0.75  # the excess that clients in step can make, if a stall falls just then
ROUGHLY = 1.25  # a trial gives only a rough measure of how fast requests start


@dataclass
class Arrivals:
    """Those who came between two moments."""

    begins: float
    ends: float
    count: int = 0
    newest: float = 0

    def note(self, since: float) -> None:
        self.count += self.begins < since <= self.ends
        self.newest = max(self.newest, since)

    def rate(self, is_behind: bool) -> float:
        """A loop that is behind takes several turns to read a new connection."""
        seconds = self.ends - self.begins
        seen_for = min(self.newest - self.begins, seconds) if is_behind else seconds
        return self.count / max(seen_for, seconds / ROUGHLY)


@dataclass(frozen=True)
class Overload:
    """The arrivals and starts at which the full limit failed."""

    demand: float
    capacity: float
    peak_demand: float  # since the first of a series of relapses

    def is_over(self, capacity: float, growth: float) -> bool:
        """Given how fast requests started in a trial, and how fast its queue grew."""
        # If this worker alone passed a trial, nginx then sent it no more than it could start.
        was_spared = self.demand <= capacity * (1 + CHANCE)
        excess = (self.peak_demand if was_spared else self.demand) - capacity
        has_recovered = capacity > self.capacity * ROUGHLY
        was_a_stall = excess < capacity * (BUNCHING if has_recovered else CHANCE)
        return was_a_stall or growth < excess / 2
