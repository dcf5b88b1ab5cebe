"""The locustfile's own arguments, and the users and tasks that they and the tags choose."""

import contextlib
import functools
import io
from collections.abc import Iterator
from typing import Any

from locust import User
from locust.argument_parser import get_parser
from locust.env import Environment
from locust.user.task import filter_tasks_by_tags

from headroom.errors import CannotRun
from headroom.result import Note
from headroom.wire.messages import Job, Tags
from headroom.wire.text import without

_NOT_IGNORED = ("tags", "exclude_tags", "num_users", "user_classes", "config", "host", "headless")


@functools.cache
def locusts_defaults() -> Any:
    return vars(get_parser(default_config_files=[]).parse_args([]))


def parse(arguments: list[str]) -> Any:
    """Locust's configuration files are not read: they describe a run of Locust's own."""
    parser = get_parser(default_config_files=[])
    try:
        with contextlib.redirect_stderr(io.StringIO()) as said:
            options = parser.parse_args(arguments)
    except SystemExit:
        problem = " ".join(said.getvalue().partition("error: ")[2].split()) or "see above"
        if problem.startswith("unrecognized"):  # it quotes them, and a value may be a key
            words = (word for each in arguments for word in each.split("=", 1))
            problem = without(problem, (word for word in words if not word.startswith("-")))
        raise CannotRun(
            f"the locustfile's arguments: {problem}; they come last, after --, "
            "as in `headroom check ... -- --tenant blue`"
        ) from None
    options.headroom_users = options.num_users
    return options


def select(environment: Environment, job: Job) -> Iterator[Note]:
    """Leaves only the users and tasks that were asked for."""
    options: Any = environment.parsed_options
    if job.arguments:
        vars(options).update(vars(parse(job.arguments)), host=job.url, headless=True)
    for name, default in locusts_defaults().items():
        if getattr(options, name) != default and name not in _NOT_IGNORED:
            message = f"Locust's option {name} is ignored: headroom sets the load and reports it"
            yield Note("locust_option", message)
    classes = environment.user_classes
    if unknown := set(options.user_classes) - {cls.__name__ for cls in classes}:
        raise CannotRun(f"the locustfile has no user class {', '.join(sorted(unknown))}")
    classes[:] = [
        cls for cls in classes if cls.__name__ in (options.user_classes or [cls.__name__])
    ]
    yield from _filter_tasks(classes, options, job)


def _filter_tasks(classes: list[Any], options: Any, job: Job) -> Iterator[Note]:
    tasks = (task for cls in classes for holder in with_task_sets(cls) for task in holder.tasks)
    known = {tag for task in tasks for tag in getattr(task, "locust_tag_set", ())}
    after_dashes = Tags("", options.tags or [], options.exclude_tags or [], is_typed=True)
    wanted: set[str] = set()
    excluded: set[str] = set()
    for tags in (after_dashes, *job.tags):
        if tags.is_typed:
            # A misspelt exclusion would send the very requests that it was meant to hold back.
            if unknown := {*tags.wanted, *tags.excluded} - known:
                raise CannotRun(
                    f"no task has the tag {', '.join(sorted(unknown))}; "
                    f"the locustfile's tags are: {', '.join(sorted(known)) or 'none'}"
                )
            wanted.update(tags.wanted)
            excluded.update(tags.excluded)
            by_name = set(wanted)
            continue
        if left_out := known.intersection(tags.excluded) - by_name:
            excluded |= left_out
            names = ", ".join(sorted(left_out))
            yield Note("tags", f"tasks tagged {names} are left out, as {tags.source} says")
        if not wanted and known.intersection(tags.wanted):
            wanted = known.intersection(tags.wanted)
            names = ", ".join(sorted(wanted))
            yield Note("tags", f"only tasks tagged {names} are run, as {tags.source} says")
    if wanted or excluded:
        options.tags, options.exclude_tags = sorted(wanted) or None, sorted(excluded) or None
        for cls in classes:
            filter_tasks_by_tags(cls, wanted or None, excluded or None)
        classes[:] = [cls for cls in classes if cls.tasks]
        if not classes:
            raise CannotRun("the tags leave no task to run; change --tags or --exclude-tags")


def with_task_sets(user_class: type[User]) -> list[Any]:
    """The class, and every task set that it can reach."""
    holders: list[Any] = [user_class]
    for holder in holders:  # which grows meanwhile
        holders += [task for task in holder.tasks if hasattr(task, "tasks") and task not in holders]
    return holders
