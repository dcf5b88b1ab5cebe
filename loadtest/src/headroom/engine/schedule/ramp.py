"""Gives out the turns before a run, so that it begins with users at every step of their journeys.

If a run simply filled its slots, it would send first steps alone until the first sleep was over,
and then second steps alone. So a few users first go through every task, which shows how many
requests a journey has. Journeys are then started evenly, as often as the rate asks for. Once the
longest has had the time to end, the mix is the steady one, and taking turns keeps it so.
"""

import math
from collections.abc import Iterator, Sequence

from headroom.engine.schedule.pool import Pool
from headroom.engine.schedule.survey import Journey, Survey
from headroom.wire.messages import LONGEST_JOURNEY

# The survey's sample is this many journeys, or those of its first seconds.
_SAMPLE, _SAMPLING_TIME = 100, 2.0
# After this many journeys that finish no new task, the rest are taken to be out of reach.
_MOST_IN_VAIN = 300
# A lack of users would be made up for with first steps, so there are this many more.
_SPARE_USERS = 0.1


class Ramp:
    def __init__(self, pools: Sequence[Pool], now: float, timeout: float) -> None:
        self._pools, self._timeout = pools, timeout
        self._began = self._next_turn = now
        self._gap = 1 / sum(pool.rate for pool in pools)
        self._waits: dict[Pool, float] = {}
        self.ends_at = math.inf
        for pool in pools:
            if not pool.survey.is_complete:
                pool.survey.start_again()
        self.advance(now)

    @property
    def is_surveying(self) -> bool:
        return self.ends_at == math.inf

    def advance(self, now: float) -> None:
        """Call it often."""
        if self.is_surveying and not any(self._goes_on(pool.survey, now) for pool in self._pools):
            self._start_journeys(now)

    def turn(self, pool: Pool, journey: Journey, now: float) -> float | None:
        """When the journey's next request may go. None means that it should ask again later."""
        if not self.is_surveying:
            return (now if journey.requests else pool.claim()) + self._waits[pool]
        if not (journey.requests or self._wants(pool.survey, journey, now)):
            return None
        self._next_turn = max(self._next_turn + self._gap, now)
        return self._next_turn

    def users_lacking(self, pool: Pool, until: float) -> int:
        if not self.is_surveying:
            return pool.users_lacking(until)
        is_idle = self._next_turn < until - self._gap and not pool.starting
        return int(is_idle and pool.room > 0 and self._is_sampling(pool.survey, until))

    def _is_sampling(self, survey: Survey, now: float) -> bool:
        is_early = now < self._began + _SAMPLING_TIME or not survey.sampled
        return is_early and survey.sampled < _SAMPLE and not survey.is_complete

    def _wants(self, survey: Survey, journey: Journey, now: float) -> bool:
        is_new = journey.task in survey.not_finished
        if is_new and all(other.task is not journey.task for other in survey.under_way):
            return True
        return self._is_sampling(survey, now) or (_has_more(survey) and not survey.under_way)

    def _goes_on(self, survey: Survey, now: float) -> bool:
        is_late = now > self._began + _SAMPLING_TIME + LONGEST_JOURNEY
        if survey.is_complete or survey.too_long or is_late:
            return False
        if not survey.sampled and now > self._began + self._timeout:
            return False  # its users cannot log in, or send nothing
        return bool(survey.under_way) or self._is_sampling(survey, now) or _has_more(survey)

    def _start_journeys(self, now: float) -> None:
        laps = []
        for pool in self._pools:
            survey = pool.survey
            survey.complete()
            requests, seconds = survey.typical()
            # Little's law. The users that are not busy wait for turns, as they will in the run.
            busy = pool.rate * seconds / requests
            waiting = max(pool.first_users() + busy * _SPARE_USERS, pool.users - busy)
            self._waits[pool] = waiting / pool.rate
            laps.append(survey.lap(self._waits[pool]))
            pool.follow(_starts(pool, now))
        self.ends_at = now + min(max(laps), LONGEST_JOURNEY)


def _has_more(survey: Survey) -> bool:
    return bool(survey.not_finished) and survey.since_news < _MOST_IN_VAIN


def _starts(pool: Pool, due: float) -> Iterator[float]:
    while True:
        requests, _ = pool.survey.typical()  # which gets more exact as journeys start
        for _ in range(math.ceil(pool.rate / requests / 10)):
            yield due
            due += requests / pool.rate
