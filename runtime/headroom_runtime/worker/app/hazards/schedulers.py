"""Find the threads, greenlets, tasks and timers that run the app's jobs on a schedule."""

import ast
import gc
import re
import sys
import threading
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from types import CodeType, CoroutineType, FrameType, FunctionType, MethodType, ModuleType
from typing import Any

from headroom_runtime.telemetry.heap import instances, reading_other_threads
from headroom_runtime.telemetry.unpatched import unpatched
from headroom_runtime.worker.app.hazards.loops import looping_function
from headroom_runtime.worker.app.hazards.own_code import (
    Function,
    Sources,
    attributes,
    code_of,
    is_own,
)

SCHEDULING_PACKAGE = re.compile(r"sched|cron|rocketry|aioclock")
# They run the lifespan and hold the app's functions, and parsing them would cost a worker 15 MiB.
FRAMEWORKS = ("fastapi", "starlette", "uvicorn")
HANDLES = (("asyncio", "Handle"), ("uvloop.loop", "Handle"), ("uvloop.loop", "TimerHandle"))
# From a loop's variables to a job, as in self.jobs[0].function.
MOST_STEPS_TO_A_JOB = 4
MOST_OBJECTS_A_STEP = 1000


@dataclass
class Call:
    """One that is under way in the background, or is about to be."""

    code: CodeType
    module: str
    variables: dict[str, Any]


@reading_other_threads()
def running() -> list[str]:
    """Each by its library, or by its place in the app."""
    sources, found = Sources(), set()
    for call in _calls(_in_the_background()):
        package = call.module.partition(".")[0]
        if is_own(call.code.co_filename):
            if function := _looping(call, sources):
                found.add(sources.place(function))
        elif package in FRAMEWORKS:
            continue
        elif SCHEDULING_PACKAGE.search(package) or _repeats_the_apps_function(call, sources):
            found.add(package)
    return sorted(found)


def _looping(call: Call, sources: Sources) -> Function | None:
    entry = sources.function_of(call.code)
    return looping_function(entry, sources) if entry else None


def _repeats_the_apps_function(call: Call, sources: Sources) -> bool:
    """Telemetry and pools loop too, and hold hooks of the app, but their loops do not name them."""
    jobs = _paths_to_jobs(call.variables)
    if not jobs or not (function := _looping(call, sources)):
        return False
    names = (node for node in ast.walk(function) if isinstance(node, ast.Name | ast.Attribute))
    return not jobs.isdisjoint(map(ast.unparse, names))


def _in_the_background() -> Iterator[Any]:
    """One that has not run yet has no frame, but has the function that it was given."""
    this_thread = unpatched("_thread.get_ident")()
    yield from (frame for thread, frame in sys._current_frames().items() if thread != this_thread)
    for thread in threading.enumerate():
        yield from (thread.run, *attributes(thread).values())
    for greenlet in instances("greenlet", "greenlet"):
        if not greenlet.dead:
            yield from (greenlet.gr_frame, *attributes(greenlet).values())
    yield from (task.get_coro() for task in instances("asyncio", "Task"))
    for kind in HANDLES:
        yield from gc.get_referents(*(x for x in instances(*kind) if not x.cancelled()))


def _calls(things: Iterable[Any]) -> Iterator[Call]:
    for thing in things:
        kind = type(thing)  # `isinstance` would wake a proxy
        if kind is FrameType:
            module = thing.f_globals.get("__name__", "")
            yield Call(thing.f_code, module, dict(thing.f_locals))
            yield from _calls([thing.f_back])
        elif kind is CoroutineType and not thing.cr_running:
            yield from _calls([thing.cr_frame, thing.cr_await])
        elif kind in (FunctionType, MethodType) and (code := code_of(thing)):
            yield Call(code, thing.__module__ or "", {"self": getattr(thing, "__self__", None)})
        elif kind is partial:
            yield from _calls([thing.func, thing.args])
        elif kind in (tuple, list):
            yield from _calls(each for each in thing if type(each) is not list)


def _paths_to_jobs(variables: dict[str, Any]) -> set[str]:
    """Such as `self.function`, or `self.jobs` for `self.jobs[0].function`."""
    found, level = set(), list(variables.items())
    for _ in range(MOST_STEPS_TO_A_JOB):
        deeper: list[tuple[str, Any]] = []
        for path, value in level:
            if (code := code_of(value)) and is_own(code.co_filename):
                found.add(path.partition("[")[0])
            elif type(value) in (list, tuple, set):
                deeper += [(f"{path}[]", each) for each in list(value)[:MOST_OBJECTS_A_STEP]]
            elif not issubclass(type(value), type | ModuleType):
                deeper += [(f"{path}.{name}", each) for name, each in attributes(value).items()]
        level = deeper[:MOST_OBJECTS_A_STEP]
    return found
