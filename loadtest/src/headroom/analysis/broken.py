"""Finds the routes that never work, however small their share of the requests."""

from collections.abc import Iterator
from dataclasses import dataclass

from headroom.result import Error, Result, Unjudged
from headroom.wire.tally import NOT_SENT

# They are no proof of overload, but a lower rate may end them too.
_MAY_END_AT_A_LOWER_RATE = (408, 429, 502)
_BY_CHANCE = 0.01
_OUTWEIGH_THE_WARMUP = 3  # failures in a row


@dataclass
class Broken:
    name: str
    tries: int
    error: Error  # the commonest
    has_ever_worked: bool

    @property
    def fails_at_any_rate(self) -> bool:
        """Even its first request failed, and not as overload would make it."""
        may_end = self.error.is_overload or self.error.status in _MAY_END_AT_A_LOWER_RATE
        return not (may_end or self.has_ever_worked)

    def __str__(self) -> str:
        detail = f" ({self.error.detail})" if self.error.detail else ""
        count = f"{self.tries:,} of {self.tries:,}"
        return f"{self.name} failed {count} times, with {self.error.message}{detail}"


def routes(result: Result) -> list[Broken]:
    return [each for each in _never_succeeded(result) if each.tries > 1]


def tried_once(result: Result) -> list[str]:
    return [each.name for each in _never_succeeded(result) if each.tries == 1]


def _never_succeeded(result: Result) -> Iterator[Broken]:
    """A rare route may have been sent only in the warm-up, so that counts too."""
    unjudged = result.unjudged or Unjudged()
    judged = {route.name: route for route in result.routes}
    early = {route.name: route for route in unjudged.warmup}
    for name in dict.fromkeys([*judged, *early]):
        route, before = judged.get(name), early.get(name)
        error = next((e for e in (*result.errors, *unjudged.errors) if e.route == name), None)
        tries, has_worked = route.requests if route else 0, bool(before and before.successes)
        if (
            not error
            or name == NOT_SENT
            or (route and (route.successes or route.generator_failures))
        ):
            continue
        if (has_worked and tries < _OUTWEIGH_THE_WARMUP) or (error.is_overload and not route):
            continue
        others = result.requests - tries
        share_of_others = (result.failures - tries) / others if others > 0 else 0
        tries += before.requests if before and not has_worked else 0
        found = Broken(name, tries, error, has_worked)
        if (found.fails_at_any_rate and tries > 1) or share_of_others**tries < _BY_CHANCE:
            yield found
