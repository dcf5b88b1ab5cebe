"""One run on one worker: users claim slots from a timetable, whatever the server does."""

import itertools
import math
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import gevent
from gevent.event import Event
from gevent.pool import Group
from locust import FastHttpUser, HttpUser, User
from locust.env import Environment
from locust.exception import CatchResponseError

from headroom.engine.http import replies
from headroom.engine.http.deadlines import deadlines
from headroom.engine.pacing import timetable
from headroom.engine.pacing.clock import TICK, Clock
from headroom.engine.recorder import Recorder, Slot
from headroom.engine.users import exceptions
from headroom.engine.users.pool import Pool, UserState, caps, current_state, shares
from headroom.errors import CannotRun
from headroom.result import Generator, Note
from headroom.wire.messages import Job
from headroom.wire.tally import Tally

TICKET = "headroom_ticket"
OFF_THE_TIMETABLE = -1
_REPORT_INTERVAL = 0.25
_TIME_FOR_ON_STOP = 2.0


class Run:
    def __init__(self, environment: Environment, job: Job, index: int, notes: list[Note]) -> None:
        self.recorder = Recorder(job, notes)
        self.over = self.closed = False
        self._environment: Any = environment
        self._job = job
        self._pools = list(_pools(environment, job, index))
        self._clock = Clock(-job.warmup)
        self._open: dict[int, Slot] = {}
        self._tickets = itertools.count()
        self._users = Group()
        self._started, self._stopped = Event(), Event()
        self._problem: str | None = None
        self._server_was_asked = False
        self._most_users = 0
        self._lost = 0.0
        self._late = 0
        self._expected = job.expect.encode() if job.expect else None
        self._too_late = max(0.1, 0.02 * job.duration)

    @property
    def is_warming_up(self) -> bool:
        return self._clock.now() < 0

    def prepare(self, on_spawned: Callable[[], None] | None) -> None:
        """Starts the first users and lets them log in."""
        for pool in self._pools:
            self._add_users(pool, pool.first_users())
        gevent.sleep(TICK)
        if on_spawned:
            on_spawned()
        deadline = time.monotonic() + self._job.timeout
        while any(pool.starting for pool in self._pools) and time.monotonic() < deadline:
            if self._stopped.wait(TICK):
                break
        if self._problem:
            raise CannotRun(self._problem)

    def stop(self) -> None:
        self._stopped.set()

    def finish(self, at: float) -> None:
        """Ends the timetable early. Unlike a stop, it waits for the replies and counts them."""
        self._job.duration = at
        for pool in self._pools:
            pool.end_at(at)

    def play(self, report: Callable[[Tally, bool], None]) -> None:
        job = self._job
        self._clock = clock = Clock(-job.warmup)
        self._started.set()
        grower = gevent.spawn(self._grow)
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
        grower.kill()
        self.dismiss_users()
        if self._problem:
            raise CannotRun(self._problem)
        report(self._tally(cpu_share, last), True)

    def claim(self, state: UserState, route: str) -> tuple[int, Slot]:
        """Returns when the user's next request is due."""
        if not state.has_begun or not self._started.is_set():
            state.has_begun = self._server_was_asked = True
            state.finish_starting()
            self._started.wait()
        if (due := state.pool.claim()) == math.inf:
            Event().wait()  # the timetable is used up: rest until dismissed
        ticket = next(self._tickets)
        slot = self._open[ticket] = Slot(due, route)
        if (now := self._clock.now()) < due:
            gevent.sleep(due - now)
            now = self._clock.now()
        slot.sent = now
        if slot.sent - due > self._too_late and due >= 0:
            self._late += self._clock.lost(due, slot.sent) > self._too_late
        return ticket, slot

    def stamp(self, slot: Slot) -> float:
        """Stops the slot's clock: what a with-block then does is not the server's time."""
        if slot.answered is None:
            slot.answered = self._clock.now()
            slot.lost = self._clock.lost(slot.due, slot.answered)
        return slot.answered

    def answer(self, state: UserState, slot: Slot, reply: Any) -> None:
        """The client has returned. A with-block has yet to report the reply."""
        self.stamp(slot)
        slot.reply = state.reply = reply
        state.has_excuse, state.redirect = False, None
        if reply is None and not slot.error:
            return  # the call itself raised, as it does when it is given a wrong argument
        status = slot.status
        if slot.error or not 0 < status < 400:
            if not slot.error and not status:
                slot.error = replies.error_of(reply)
            state.note_failure(slot)
        elif ended_at := replies.redirected_to(reply):
            state.redirect = f"{slot.route} was redirected to {ended_at}"
            if state.paced:
                message = f"{state.redirect}, so that page's reply was judged instead"
                self.recorder.note("redirect", message, slot.route)
        elif status in (301, 302, 303, 307, 308) and state.paced:
            message = f"{slot.route} answers {status}, so a redirect is all that was measured"
            self.recorder.note("redirect", message, slot.route)

    def report(self, ticket: int, reply: Any, error: BaseException | None) -> bool:
        """Takes a `request` event, and says whether the request had a slot."""
        slot = self._open.pop(ticket, None)
        if not slot:
            if error and ticket == OFF_THE_TIMETABLE and not self.over:
                why = self.recorder.in_words(Slot(0, "", reply=reply, error=error))
                self.recorder.note("on_start_failed", f"a request in on_start failed: {why}")
                self._server_was_asked = True
            return ticket != OFF_THE_TIMETABLE
        slot.reply = reply
        if slot.answered is not None and (state := current_state()):
            # The locustfile's own judgement has come.
            if error:
                state.note_failure(slot)
            elif state.failed_slot is slot:
                state.failed_slot = None
        self._record(slot, error)
        return True

    def _record(self, slot: Slot, error: BaseException | None) -> None:
        now = self.stamp(slot)
        expected = self._expected if slot.has_body and not error else None
        if expected and replies.lacks(slot.reply, expected):
            error = CatchResponseError(f'the body does not contain "{self._job.expect}"')
        slot.error = error
        if error:
            self.recorder.fail(slot, now, error)
        else:
            self.recorder.succeed(slot, now)

    def user_raised(self, state: UserState, error: BaseException) -> None:
        problem = exceptions.fatal_problem(state, error, self.recorder)
        if problem and not self._problem:
            self._problem = self.recorder.redact(problem, 800)
            self.stop()

    def _add_users(self, pool: Pool, count: int) -> None:
        pool.users += count
        pool.starting += count
        self._most_users = max(self._most_users, sum(pool.users for pool in self._pools))
        for _ in range(count):
            self._users.spawn(self._run_user, UserState(self, pool))

    def _run_user(self, state: UserState) -> None:
        state.make_current()
        try:
            user: Any = state.pool.user_class(self._environment)
            if not isinstance(user, HttpUser | FastHttpUser):
                state.paced, vars(user)["run"] = True, partial(self._guarded, state, user.run)
            user.start(self._environment.runner.user_greenlets).join()
        except Exception as error:
            self.user_raised(state, error)
        if state.starting:
            gevent.sleep(1)  # a failing login is not retried flat out
        state.finish_starting()
        state.pool.users -= 1

    def _guarded(self, state: UserState, tests: Callable[[], None]) -> None:
        """A user made of test functions has no on_start, and fires no `user_error`."""
        try:
            tests()
        except Exception as error:
            self.user_raised(state, error)

    def _grow(self) -> None:
        """Adds users only when the loop is idle: when it is busy, more would not help."""
        held_up = False
        while True:
            now, held_up = self._clock.tick(held_up), False
            for pool in self._pools:
                self._add_users(pool, pool.users_lacking(now + TICK))
                if pool.next_due < now and pool.users >= pool.cap:
                    message = f"all {pool.cap:,} {pool.user_class.__name__} users were busy at once"
                    self.recorder.note("user_cap", f"{message}; raise --processes to allow more")
                    # Users asleep in their own tasks are not the server's doing.
                    held_up |= pool.waiting_for_server < pool.users / 2

    def _all_answered(self) -> bool:
        return all(pool.next_due == math.inf for pool in self._pools) and all(
            slot.answered is not None for slot in self._open.values()
        )

    def _close_timetable(self) -> None:
        if self._open:
            gevent.sleep(_REPORT_INTERVAL)  # for with-blocks that have yet to mark their reply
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
        for ticket, slot in list(self._open.items()):
            # A request in flight ends by its own timeout, unless the run ends first.
            if (math.inf if slot.answered is None else slot.answered) > before:
                continue
            del self._open[ticket]
            if slot.sent is None:
                self.recorder.drop(slot.due, 1, True)
            elif slot.looks_good:
                self._record(slot, None)
            else:
                self.recorder.fail(slot, self.stamp(slot), None)

    def dismiss_users(self) -> None:
        if self.over:
            return
        self.over = True
        self._open.clear()
        deadlines.clear()  # or users that time out would send again, and hold up their own end
        self._users.kill()
        users = self._environment.runner.user_greenlets
        users.kill(timeout=_TIME_FOR_ON_STOP)
        for user in list(users):
            user.kill(block=False)
        gevent.sleep(0)
        self.closed = True

    def _tally(self, cpu_share: float, until: float) -> Tally:
        tally = self.recorder.take()
        stalled_share = self._lost / max(until + self._job.warmup, TICK)
        tally.generator = Generator(1, self._most_users, cpu_share, stalled_share, self._late)
        waiting = (slot.due for slot in self._open.values() if slot.answered is None)
        earliest = min((*waiting, *(pool.next_due for pool in self._pools)))
        tally.answered_until = min(earliest, self._job.duration)
        return tally


def on_user_error(user_instance: Any, exception: BaseException, **_: object) -> None:
    state = current_state()
    if not state or state.run.over:
        return
    state.run.user_raised(state, exception)
    if isinstance(user_instance, User):  # on_start raised; after a task, this is a TaskSet
        user_instance.on_stop = lambda: None  # type: ignore[method-assign]
        raise gevent.GreenletExit  # in place of a traceback for every user
    gevent.sleep(0.1)  # a task that raises before its request must not spin


def _pools(environment: Environment, job: Job, index: int) -> Iterator[Pool]:
    classes, workers = environment.user_classes, len(job.workers)
    each = zip(classes, shares(classes), caps(environment, job), strict=True)
    for position, (cls, share, cap) in enumerate(each):
        parts = []
        seed, phase = f"{job.seed}/{index}/{position}", (index + position / len(classes)) / workers
        for whole_rate, start, end in job.stretches():
            rate = whole_rate * share / workers
            if job.arrivals == "poisson":
                parts.append(timetable.poisson(rate, start, end, seed))
            else:
                parts.append(timetable.even(rate, start, end, phase))
        yield Pool(cls, rate, itertools.chain(*parts), cap)
