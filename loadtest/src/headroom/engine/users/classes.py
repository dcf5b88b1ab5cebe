"""Divides the rate and the users among the locustfile's classes."""

import math
from functools import cache
from typing import Any

from locust import User
from locust.env import Environment

from headroom.engine.schedule.pool import Pool
from headroom.engine.schedule.survey import Survey
from headroom.engine.users.arguments import with_task_sets
from headroom.load import machine
from headroom.wire.messages import Job

# A class with a fixed_count gets the share that it would have in a crowd of this many users.
CROWD = 100
_LEAST_WAITING, _MOST_USERS = 2_000, 10_000
_SPARE_FILES = 100


def most_users(environment: Environment, job: Job) -> int:
    """In one process."""
    asked = getattr(environment.parsed_options, "headroom_users", None)
    wanted = math.ceil(asked / len(job.workers)) if asked else _MOST_USERS
    return min(wanted, machine.raise_open_files_limit() - _SPARE_FILES)


def pools(environment: Environment, job: Job) -> list[Pool]:
    classes, users = environment.user_classes, most_users(environment, job)
    # Twice what replies at the latency limit would keep busy, so a full pool means a slow server.
    waiting = max(2 * job.rate / len(job.workers) * job.slowest_allowed, _LEAST_WAITING)
    made = []
    for cls, share in zip(classes, _shares(classes), strict=True):
        most_waiting, most = (max(math.ceil(cap * share), 2) for cap in (waiting, users))
        pool = Pool(cls, _survey(cls), job.rate * share / len(job.workers), most_waiting, most)
        if len({*cls.tasks}) > 1 and len(with_task_sets(cls)) > 1:
            pool.least_users = len(cls.tasks)  # each may stay for good in the first set it enters
        made.append(pool)
    return made


def _shares(classes: list[type[User]]) -> list[float]:
    """Each class's part of the requests."""
    weights = sum(cls.weight for cls in classes if not cls.fixed_count)
    rest = max(CROWD - sum(cls.fixed_count for cls in classes), 1)
    parts = [cls.fixed_count or rest * cls.weight / weights for cls in classes]
    return [part / sum(parts) for part in parts]


@cache
def _survey(cls: Any) -> Survey:
    tasks = {function.obj: function.name for function in getattr(cls, "functions", ())}
    for holder in with_task_sets(cls):
        for task in holder.tasks:
            if not hasattr(task, "tasks"):
                tasks[task] = f"{holder.__name__}.{getattr(task, '__name__', 'task')}"
    return Survey(tasks)
