"""Follows each user from task to task, to learn where its journeys begin and end."""

import functools
import itertools
from collections.abc import Callable
from typing import Any

import gevent
from locust import SequentialTaskSet
from locust.exception import RescheduleTask, RescheduleTaskImmediately
from locust.user.task import DefaultTaskSet

from headroom.engine.users.state import UserState, current_state

_tasks_done = itertools.count()
_sets_that_are_left: set[type] = set()
_sets_with_journeys: set[type] = set()


def yield_now_and_then(_: object) -> None:
    """Stands in for wait_time. Only a task that never waits for anything needs even this."""
    if next(_tasks_done) % 8 == 0:
        gevent.sleep(0)


def entering(run: Callable[[Any], None]) -> Callable[[Any], None]:
    """A task set's on_start is a login the first time. On re-entry it is part of the load.

    Locust runs a user's own tasks in a task set too, so pacing begins after the user's on_start.
    """

    def wrapper(task_set: Any) -> None:
        state, kind = current_state(), type(task_set)
        if state and kind not in state.task_sets:
            state.task_sets.add(kind)
            task_set.on_start = functools.partial(state.unpaced, task_set.on_start)
        try:
            run(task_set)
        except (RescheduleTask, RescheduleTaskImmediately):
            if state and kind not in _sets_that_are_left:
                _sets_that_are_left.add(kind)
                if kind in _sets_with_journeys and not state.pool.survey.is_complete:
                    state.pool.survey.start_again()
            raise

    return wrapper


def choosing(get_next_task: Callable[[Any], Any]) -> Callable[[Any], Any]:
    def wrapper(task_set: Any) -> Any:
        owner = task_set.user if type(task_set) is DefaultTaskSet else task_set
        state = current_state()
        dealt = state.pool.survey.deal(owner.tasks) if state and state.run.now() < 0 else None
        return dealt or get_next_task(task_set)

    return wrapper


def executing(execute_task: Callable[[Any, Any], None]) -> Callable[[Any, Any], None]:
    def wrapper(task_set: Any, task: Any) -> None:
        if not (state := current_state()):
            return execute_task(task_set, task)
        kind = type(task_set)
        is_a_later_step = isinstance(task_set, SequentialTaskSet) and task is not task_set.tasks[0]
        if state.journey.requests and not (is_a_later_step or kind in _sets_that_are_left):
            _sets_with_journeys.add(kind)
            _next_journey(state, task_set.user)
        return _run_task(state, task, execute_task, task_set, task)

    return wrapper


def follow_test_functions(user: Any) -> None:
    """A user made of test functions has no task set."""
    for function in user.functions:
        if not hasattr(function.obj, "func"):
            function.obj = functools.partial(_run_test, function.obj)


def _run_test(test: Callable[[Any], None], session: Any) -> None:
    state = current_state()
    assert state
    _next_journey(state, None)
    _run_task(state, test, test, session)


def _next_journey(state: UserState, user: Any) -> None:
    for download in list(state.downloads):
        download.leave()
    # With all its connections taken, its next request would wait for one, and look slow.
    while state.downloads and len(state.downloads) >= getattr(user, "concurrency", 10) - 1:
        next(iter(state.downloads)).join()
    state.end_journey()


def _run_task(state: UserState, task: Any, call: Callable[..., None], *arguments: Any) -> None:
    survey, state.task, state.greenlet = state.pool.survey, task, gevent.getcurrent()
    try:
        call(*arguments)
    finally:
        if not state.run.over:
            survey.finish_task(task)


def seconds_asleep(state: UserState) -> float:
    """The length of the sleep that its task is in, if any."""
    frame = state.greenlet and state.greenlet.gr_frame
    is_asleep = frame and frame.f_code is gevent.sleep.__code__
    return float(frame.f_locals["seconds"]) if is_asleep else 0.0
