"""Starts a run's users, and ends them."""

from collections.abc import Callable
from functools import partial
from typing import Any

import gevent
from gevent.pool import Group
from locust import FastHttpUser, HttpUser, User

from headroom.engine.schedule.pool import Pool
from headroom.engine.schedule.survey import Journey
from headroom.engine.users import tasks
from headroom.engine.users.state import Pacer, UserState, current_state

_TIME_FOR_ON_STOP = 2.0


class Crowd:
    def __init__(self, environment: Any, run: Pacer) -> None:
        self._environment, self._run = environment, run
        self._greenlets = Group()
        self.states: set[UserState] = set()
        self.most = 0

    def add(self, pool: Pool, count: int) -> None:
        pool.users += count
        pool.starting += count
        for _ in range(count):
            self.states.add(state := UserState(self._run, pool, Journey(self._run.now())))
            self._greenlets.spawn(self._run_user, state)
        self.most = max(self.most, len(self.states))

    def dismiss(self) -> None:
        self._greenlets.kill()
        users = self._environment.runner.user_greenlets
        users.kill(timeout=_TIME_FOR_ON_STOP)
        for user in list(users):
            user.kill(block=False)
        gevent.sleep(0)

    def _run_user(self, state: UserState) -> None:
        state.make_current()
        try:
            user: Any = state.pool.user_class(self._environment)
            if not isinstance(user, HttpUser | FastHttpUser):
                tasks.follow_test_functions(user)
                state.paced, vars(user)["run"] = True, partial(_guarded, state, user.run)
            user.start(self._environment.runner.user_greenlets).join()
        except Exception as error:
            self._run.user_raised(state, error)
        if state.starting:
            gevent.sleep(1)  # a failing login is not retried flat out
        state.finish_starting()
        state.end_journey()
        self.states.remove(state)
        state.pool.users -= 1


def _guarded(state: UserState, tests: Callable[[], None]) -> None:
    """A user made of test functions has no on_start, and fires no `user_error`."""
    try:
        tests()
    except Exception as error:
        state.run.user_raised(state, error)


def on_user_error(user_instance: Any, exception: BaseException, **_: object) -> None:
    state = current_state()
    if not state or state.run.over:
        return
    state.run.user_raised(state, exception)
    if isinstance(user_instance, User):  # on_start raised; after a task, this is a TaskSet
        user_instance.on_stop = lambda: None  # type: ignore[method-assign]
        raise gevent.GreenletExit  # in place of a traceback for every user
    gevent.sleep(0.1)  # a task that raises before its request must not spin
