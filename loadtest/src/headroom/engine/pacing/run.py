"""One run on one worker: users claim slots from a timetable, whatever the server does."""

import math
import time
from collections.abc import Callable, Iterator
from itertools import chain
from typing import Any

import gevent
from gevent.event import Event
from locust.env import Environment

from headroom.engine.http.deadlines import deadlines
from headroom.engine.pacing.clock import TICK, Clock
from headroom.engine.pacing.crowd import Crowd
from headroom.engine.pacing.outcomes import Outcomes
from headroom.engine.recorder import Recorder, Slot
from headroom.engine.schedule import timetable
from headroom.engine.schedule.pool import Pool
from headroom.engine.schedule.ramp import Ramp
from headroom.engine.users import classes, exceptions, tasks
from headroom.engine.users.state import UserState
from headroom.errors import CannotRun
from headroom.result import Generator, Note
from headroom.wire.messages import LONGEST_JOURNEY, Job
from headroom.wire.tally import Journeys, Tally

_REPORT_INTERVAL = 0.25
_LONG_BEFORE = -1e6  # the clock until the timetable begins
_ASK_AGAIN = 0.05
_WORTH_SAYING = 3.0  # seconds of ramping
_LONGEST_START = 90.0  # for on_start, while its requests are answered


class Run:
    def __init__(self, environment: Environment, job: Job, index: int, notes: list[Note]) -> None:
        self.recorder = Recorder(job, notes)
        self.over = self.closed = False
        self._has_locustfile = bool(environment.locustfile)
        self._job, self._index = job, index
        self._pools = classes.pools(environment, job)
        self._shares = {pool: pool.rate / job.rate for pool in self._pools}
        self._clock = Clock(_LONG_BEFORE)
        self.now = self._clock.now
        self.outcomes = Outcomes(job, self._clock, self.recorder)
        self._ramp: Ramp | None = None
        self._crowd = Crowd(environment, self)
        self._started, self._stopped = Event(), Event()
        self._grower = gevent.Greenlet()
        self._problem: str | None = None
        self._server_was_asked = False
        self._lost = 0.0
        self._late = 0
        self._too_late = max(0.1, 0.02 * job.duration)

    @property
    def is_warming_up(self) -> bool:
        return self.now() < 0

    def prepare(self, on_spawned: Callable[[], None] | None) -> None:
        """Starts the first users and lets them log in."""
        for pool in self._pools:
            pool.survey.shuffle()
            self._crowd.add(pool, pool.first_users())
        gevent.sleep(TICK)
        if on_spawned:
            on_spawned()
        began = time.monotonic()
        while any(pool.starting for pool in self._pools) and not self._stopped.wait(TICK):
            progress = min(max(self.outcomes.last_unpaced_answer, began), began + _LONGEST_START)
            if time.monotonic() > progress + self._job.timeout:
                break
        self._raise_problem()

    def ramp_up(self, say: Callable[[float | None], None]) -> None:
        """Returns once the mix is steady. The load then stays so until the timetable begins."""
        for pool, share in self._shares.items():
            pool.rate = share * self._job.stretches()[0][0]  # a drill may begin at a lower one
        ramp = self._ramp = Ramp(self._pools, began := self.now(), self._job.timeout)
        self._grower = gevent.spawn(self._grow)
        has_said = False
        while ramp.is_surveying and not self._stopped.wait(_ASK_AGAIN):
            self.outcomes.settle(before=self.now() - self._job.timeout)
            self._give_up_on_endless_journeys()
            ramp.advance(self.now())
            if not has_said and self.now() > began + _WORTH_SAYING:
                has_said = True
                say(None)
        if _WORTH_SAYING < ramp.ends_at - self.now() < math.inf:
            say(ramp.ends_at - self.now())
        while (left := ramp.ends_at - self.now()) > 0:
            if self._stopped.wait(min(left, _REPORT_INTERVAL)):
                break
            self.outcomes.settle(before=self.now() - self._job.timeout)
        self._raise_problem()

    def _give_up_on_endless_journeys(self) -> None:
        for followed in self.outcomes.followed.values():
            survey, slot = followed.state.pool.survey, followed.slot
            # A GET may be a subscription. The answer to anything else is expected to end.
            patience = self._job.timeout if slot.route.startswith("GET ") else LONGEST_JOURNEY / 2
            is_open = followed.may_hang_up and not followed.download.has_ended
            if is_open and self.now() - slot.due > patience:
                survey.finish_task(followed.task)
                survey.end(followed.journey, followed.journey.began)
        for state in self._crowd.states:
            if tasks.seconds_asleep(state) > LONGEST_JOURNEY:
                state.pool.survey.give_up(state.task)

    def go_on_with(self, job: Job) -> None:
        """Another turn, for the users of the last one."""
        self._job = self.outcomes.context.job = job
        self.recorder.begin_again()
        self._lost, self._late = 0.0, 0

    def stop(self) -> None:
        self._stopped.set()

    def finish(self, at: float) -> None:
        """Ends the timetable early. Unlike a stop, it waits for the replies and counts them."""
        self._job.duration = at
        for pool in self._pools:
            pool.end_at(at)

    def play(self, report: Callable[[Tally, bool], None]) -> None:
        job, clock = self._job, self._clock
        self._begin_timetable()
        last, cpu_at_start = -job.warmup, time.process_time()
        cpu_share = 0.0
        while not self._stopped.wait(_REPORT_INTERVAL):
            now = clock.now()
            # The generator's figures cover the timetable, not the wait for the last replies.
            if last < job.duration:
                self._lost += clock.lost(last, now)
                cpu_share = (time.process_time() - cpu_at_start) / (now + job.warmup)
                last = now
            if now >= job.duration + job.timeout or (now >= job.duration and self._all_answered()):
                break
            self._settle(before=now - job.timeout)
            clock.stalls.forget(now - 3 * job.timeout - 1)
            report(self._tally(cpu_share, last), False)
        if not self._stopped.is_set():
            self._close_timetable()
        self._grower.kill()
        if self._stopped.is_set() or not job.keeps_users:
            self.dismiss_users()
        self._raise_problem()
        report(self._tally(cpu_share, last), True)

    def _begin_timetable(self) -> None:
        self._grower.kill()
        shift = self._clock.set_to(-self._job.warmup)
        self.outcomes.shift(shift)
        for state in self._crowd.states:
            state.journey.began += shift
        self.recorder.timeline_start = -self._job.warmup
        for position, pool in enumerate(self._pools):
            pool.rate = self._shares[pool] * self._job.rate
            pool.follow(chain.from_iterable(self._stretches(pool, position)))
        self._ramp = None
        started, self._started = self._started, Event()
        started.set()
        self._grower = gevent.spawn(self._grow)

    def _stretches(self, pool: Pool, position: int) -> Iterator[Iterator[float]]:
        job, index = self._job, self._index
        phase = (index + position / len(self._pools)) / len(job.workers)
        for stretch, (whole_rate, start, end) in enumerate(job.stretches()):
            rate = self._shares[pool] * whole_rate
            if job.arrivals == "poisson":
                seed = f"{job.seed}/{index}/{position}/{stretch}"
                yield timetable.poisson(rate, start, end, seed, phase)
            else:
                yield timetable.even(rate, start, end, phase)

    def claim(self, state: UserState, route: str) -> tuple[int, Slot]:
        """Returns when the user's next request is due."""
        if not state.has_begun:
            state.has_begun = self._server_was_asked = True
            state.finish_starting()
        clock = self._clock
        slot = Slot(self._next_turn(state), route)
        ticket = self.outcomes.open(slot)
        if (now := clock.now()) < slot.due:
            gevent.sleep(slot.due - now)
            now = clock.now()
        slot.sent = now
        if now - slot.due > self._too_late and slot.due >= 0:
            self._late += clock.lost(slot.due, now) > self._too_late
        return ticket, slot

    def _next_turn(self, state: UserState) -> float:
        while True:
            if ramp := self._ramp:
                state.journey.task = state.journey.task if state.journey.requests else state.task
                due = ramp.turn(state.pool, state.journey, now := self.now())
                has_begun = self._started.wait(_ASK_AGAIN if due is None else max(due - now, 0))
                if due is not None and not has_begun:
                    return self.now()
            elif (due := state.pool.claim()) < math.inf:
                return due
            else:  # it has not begun, or it is used up
                self._started.wait(_ASK_AGAIN if self.now() < _LONG_BEFORE / 2 else None)

    def report_unpaced(self, name: str, ms: float, reply: Any, error: BaseException | None) -> None:
        self.recorder.unpaced(name, ms, reply, error)
        if error and not self.over:
            why = self.recorder.in_words(Slot(0, "", reply=reply, error=error))
            self.recorder.note("on_start_failed", f"a request in on_start failed: {why}")
            self._server_was_asked = True

    def _raise_problem(self) -> None:
        if self._problem:
            raise CannotRun(self._problem)

    def user_raised(self, state: UserState, error: BaseException) -> None:
        problem = exceptions.fatal_problem(state, error, self.recorder)
        if problem and not self._problem:
            self._problem = self.recorder.redact(problem, 800)
            self.stop()

    def _grow(self) -> None:
        """Adds users only when the loop is idle: when it is busy, more would not help."""
        held_up = False
        while True:
            now, held_up = self._clock.tick(held_up), False
            for pool in self._pools:
                if self._ramp:
                    self._crowd.add(pool, self._ramp.users_lacking(pool, now + TICK))
                    continue
                self._crowd.add(pool, pool.users_lacking(now + TICK))
                if pool.next_due < now and pool.room <= 0:
                    message = (
                        f"all {pool.users:,} {pool.user_class.__name__} users were busy at once"
                    )
                    self.recorder.note("user_cap", f"{message}; raise --processes to allow more")
                    # Users asleep in their own tasks are not the server's doing.
                    held_up |= pool.waiting_for_server - pool.following_streams < pool.users / 2

    def _all_answered(self) -> bool:
        is_used_up = all(pool.next_due == math.inf for pool in self._pools)
        return is_used_up and not any(self.outcomes.unanswered())

    def _close_timetable(self) -> None:
        if self.outcomes.has_unmarked:
            gevent.sleep(_REPORT_INTERVAL)
        self._settle(before=math.inf)
        if not self._server_was_asked and not any(p.waiting_for_server for p in self._pools):
            self._problem = self._problem or (
                "the locustfile's tasks sent no request; they must use self.client"
            )

    def _settle(self, before: float) -> None:
        """Records the slots that nothing has happened to since this time."""
        now = self._clock.now()
        for pool in self._pools:
            while (due := pool.next_due) < before:
                count = pool.skip(min(before, math.floor(due) + 1))
                self.recorder.drop(due, count, self._clock.mostly_lost(due, now))
        self.outcomes.settle(before)

    def dismiss_users(self) -> None:
        if self.over:
            return
        self.over = True
        self._grower.kill()
        self.outcomes.abandon()
        deadlines.clear()  # or users that time out would send again, and hold up their own end
        self._crowd.dismiss()
        self.closed = True

    def _tally(self, cpu_share: float, until: float) -> Tally:
        tally = self.recorder.take()
        stalled_share = self._lost / max(until + self._job.warmup, TICK)
        lacked = self.recorder.ran_out_of
        tally.generator = Generator(
            1, self._crowd.most, cpu_share, stalled_share, self._late, lacked
        )
        tally.streams = dict(self.outcomes.context.streams)
        surveys = [pool.survey for pool in self._pools if self._has_locustfile]
        tally.journeys = Journeys(
            {name for survey in surveys for name in survey.not_finished.values()},
            {name for survey in surveys for name in survey.too_long},
            max((survey.longest for survey in surveys), default=0),
        )
        waiting = (slot.due for slot in self.outcomes.unanswered())
        earliest = min((*waiting, *(pool.next_due for pool in self._pools)))
        tally.answered_until = min(earliest, self._job.duration)
        return tally
