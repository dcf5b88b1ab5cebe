"""Loads a locustfile, and refuses what cannot run on a timetable."""

import sys
import traceback
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import locust
from locust import FastHttpUser, HttpUser, TaskSet, User, task
from locust.env import Environment
from locust.util.load_locustfile import load_locustfile, load_locustfile_pytest

from headroom.engine.http import replies, versions
from headroom.engine.users import arguments
from headroom.engine.users.classes import CROWD
from headroom.errors import CannotRun
from headroom.result import Note
from headroom.wire.messages import Boot
from headroom.wire.text import Redactor


class PlainGet(FastHttpUser):
    """Stands in for a locustfile when there is only a URL."""

    path = "/"
    max_redirects = 0  # a redirect could lead the load to a host that nobody named

    @task
    def get(self) -> None:
        reply = self.client.get(self.path, name=self.path.partition("?")[0])
        if versions.are_known() and not 300 <= reply.status_code < 400:
            from headroom.engine.users.repeat import repeat  # imports the fast path

            repeat(self.client.client, reply.request)


def load(boot: Boot) -> Environment:
    arguments.locusts_defaults()  # before the locustfile can add to them
    classes: list[type[User]] = [PlainGet]
    if boot.locustfile:
        classes = _user_classes(Path(boot.locustfile), boot)
    options = arguments.parse(boot.arguments)
    options.host, options.headless = boot.url, True
    return Environment(
        user_classes=classes,
        events=locust.events,
        host=boot.url,
        locustfile=boot.locustfile,
        parsed_options=options,
    )


def _user_classes(path: Path, boot: Boot) -> list[type[User]]:
    sys.path.insert(0, str(path.parent))
    try:
        found, shapes = load_locustfile(str(path))
        test_functions = {} if found else load_locustfile_pytest(str(path))
    except Exception as error:
        problem = Redactor(boot.url, {})(explain(error), 500)
        raise CannotRun(f"{path.name} does not import: {problem}") from None
    if shapes:
        raise CannotRun(
            f"{path.name} has a LoadTestShape, {type(shapes[0]).__name__}, but headroom sets "
            "the load itself; remove it, or mark it `abstract = True`"
        )
    if test_functions:
        return list(test_functions.values())
    classes = [cls for cls in dict.fromkeys(found.values()) if cls.weight > 0 or cls.fixed_count]
    if not classes:
        raise CannotRun(f"{path.name} has no user to run; add a FastHttpUser class with a @task")
    for cls in classes:
        if not issubclass(cls, HttpUser | FastHttpUser):
            raise CannotRun(
                f"{cls.__name__} in {path.name} is not an HttpUser or a FastHttpUser, so its "
                "requests cannot be paced; derive it from one, or mark it `abstract = True`"
            )
        if not cls.tasks:
            raise CannotRun(
                f"{cls.__name__} in {path.name} has no @task; add one, or mark it `abstract = True`"
            )
    return classes


def explain(error: BaseException, last_reply: Any = None) -> str:
    """The error, and the last place in the user's own code that it passed through."""
    text = f"{type(error).__name__}: {replies.quoted(str(error), last_reply)}"
    libraries = (sys.prefix + "/lib", sys.base_prefix + "/lib", str(Path(__file__).parents[1]))
    for frame in reversed(traceback.extract_tb(error.__traceback__)):
        if not frame.filename.startswith(libraries) and Path(frame.filename).is_file():
            return f"{text} (in {frame.name}, {Path(frame.filename).name} line {frame.lineno})"
    return text


def notices(classes: list[type[User]]) -> Iterator[Note]:
    if waiting := [cls.__name__ for cls in classes if _has_wait_time(cls)]:
        names = ", ".join(waiting)
        yield Note("wait_time", f"wait_time is ignored ({names}): the timetable sets the pace")
    for cls in classes:
        if cls.fixed_count:
            message = f"fixed_count of {cls.__name__} is read as its share of {CROWD} users"
            yield Note("fixed_count", message)


def _has_wait_time(cls: type[User]) -> bool:
    defaults = (User.wait_time, TaskSet.wait_time)
    return any(holder.wait_time not in defaults for holder in arguments.with_task_sets(cls))
