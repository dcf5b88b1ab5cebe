"""What the journeys of one class of users are like.

A journey is what a user does before its next choice owes nothing to its last: one task, one pass
through a sequence, or one visit to a task set that users leave again.
"""

import random
from collections import Counter, defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any


@dataclass(slots=True, eq=False)
class Journey:
    began: float
    task: Hashable = None
    requests: int = 0
    waited: float = 0.0
    """For its turns, which says nothing of the journey itself."""
    has_stream: bool = False


@dataclass
class _Sums:
    journeys: int = 0
    requests: int = 0
    seconds: float = 0.0


class Survey:
    """It lasts as long as its process, so a search learns the journeys once."""

    def __init__(self, tasks: Mapping[Hashable, str]) -> None:
        """`tasks` has every function that such a user may run, with its name."""
        self._names = tasks
        self.too_long: set[str] = set()
        self.is_complete = False
        self.longest = 0.0  # of all the journeys of several requests, with their waits
        self._starts: Counter[Hashable] = Counter()
        self._decks: dict[int, list[Any]] = {}
        self.start_again()

    def start_again(self) -> None:
        """Forgets a sample that has been cut short, or whose journeys were only parts."""
        self.not_finished = dict(self._names)
        self.under_way: set[Journey] = set()
        self.sampled = self.since_news = 0
        self._sums: defaultdict[Hashable, _Sums] = defaultdict(_Sums)
        self._most_seconds, self._most_requests = 0.0, 0

    def shuffle(self) -> None:
        self._decks.clear()

    def deal(self, tasks: Sequence[Any]) -> Any:
        """The picks before a run, which leave no task out. Then None, for Locust's own.

        Each function comes twice, so that even the rarest can show that it always fails.
        """
        deck = self._decks.get(id(tasks))
        if deck is None:
            distinct, rest = list(dict.fromkeys(tasks)), Counter(tasks) - Counter(set(tasks))
            again = [task for task in distinct if not hasattr(task, "tasks")]
            deck = self._decks[id(tasks)] = [
                *random.sample(list(rest.elements()), rest.total()),
                *again,
                *random.sample(distinct, len(distinct)),
            ]
        return deck.pop() if deck else None

    def finish_task(self, task: Hashable) -> None:
        if self.not_finished.pop(task, None):
            self.since_news = 0

    def give_up(self, task: Hashable) -> None:
        """It is longer than a run will wait for."""
        self.too_long.add(self._names.get(task, "a task"))

    def complete(self) -> None:
        for journey in self.under_way if not self.too_long else ():
            self.give_up(journey.task)
        self.is_complete = True
        self.under_way.clear()

    def start(self, journey: Journey) -> None:
        """With its first request."""
        self._starts[journey.task] += 1
        if not self.is_complete:
            self.under_way.add(journey)
            self.sampled += 1

    def end(self, journey: Journey, now: float) -> None:
        if journey.requests > 1 or journey.has_stream:
            self.longest = max(self.longest, now - journey.began)
        if journey not in self.under_way:
            return
        self.under_way.remove(journey)
        self.since_news += 1
        seconds, sums = max(now - journey.began - journey.waited, 0), self._sums[journey.task]
        sums.journeys += 1
        sums.requests += journey.requests
        sums.seconds += seconds
        if journey.requests > 1 or journey.has_stream:
            self._most_seconds = max(self._most_seconds, seconds)
            self._most_requests = max(self._most_requests, journey.requests)

    def typical(self) -> tuple[float, float]:
        """The requests and the seconds of the mean journey.

        Each task counts as often as it starts. Those that have ended would favour the short ones.
        """
        starts = sum(self._starts[task] for task in self._sums)
        if not starts:
            return 1.0, 0.0
        weighted = [(self._starts[task] / starts / s.journeys, s) for task, s in self._sums.items()]
        return sum(w * s.requests for w, s in weighted), sum(w * s.seconds for w, s in weighted)

    def lap(self, wait: float) -> float:
        """How long the longest journey takes if each request waits this long for its turn."""
        return self._most_seconds + self._most_requests * wait
