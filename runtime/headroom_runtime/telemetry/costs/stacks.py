"""Read stacks, and say whose code each frame is."""

import dis
import gc
import inspect
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from functools import lru_cache
from pathlib import Path
from types import CodeType, FrameType
from typing import Any

from headroom_runtime.telemetry.costs.accounts import Stack

DEEPEST = 128
_RUNTIME = Path(__file__).parents[2]
_PYTHON = Path(sysconfig.get_path("stdlib"))


def ending_at(frame: FrameType | None) -> list[FrameType]:
    frames: list[FrameType] = []
    while frame and len(frames) < DEEPEST:
        frames.append(frame)
        frame = frame.f_back
    return frames[::-1]


def through_greenlets(frame: FrameType | None) -> list[FrameType]:
    """Under asyncio, a library may run its own code in a greenlet, which hides its caller."""
    module = None if "gevent" in sys.modules else sys.modules.get("greenlet")
    caller = module and module.getcurrent().parent
    return ending_at(caller.gr_frame) + ending_at(frame) if caller else ending_at(frame)


def awaiting(waiter: Any) -> Iterator[FrameType]:
    """A coroutine's frames, down to where it waits."""
    while waiter is not None:
        if frame := getattr(waiter, "cr_frame", None):
            yield frame
            waiter = waiter.cr_await
        elif inspect.isasyncgen(waiter) and waiter.ag_frame:
            yield waiter.ag_frame
            waiter = waiter.ag_await
        else:  # `anext()` has no attribute that leads to its generator
            waiter = next(filter(inspect.isasyncgen, gc.get_referents(waiter)), None)


def frozen(frames: Iterable[FrameType]) -> Stack:
    return tuple([(frame.f_code, frame.f_lineno or 0) for frame in frames])


@lru_cache(4096)
def function_name(code: CodeType) -> str:
    """A comprehension or a lambda goes by the function that it is in."""
    named = (part for part in reversed(code.co_qualname.split(".")) if not part.startswith("<"))
    return next(named, code.co_name)


@lru_cache(1024)
def names_on_line(code: CodeType, offset: int) -> set[str]:
    """What a line has used up to this instruction. It shows a call into C, which has no frame."""
    done = [each for each in dis.get_instructions(code) if each.offset <= offset]
    lines = [each.positions and each.positions.lineno for each in done]
    on_line = [each for each, line in zip(done, lines, strict=True) if line == lines[-1]]
    names = {
        each.argrepr.removesuffix(" + NULL|self").removeprefix("NULL|self + ") for each in on_line
    }
    return names | {"__enter__" for each in on_line[-1:] if each.opname == "BEFORE_WITH"}


@lru_cache(4096)
def place(filename: str, package: str) -> tuple[str, str]:
    """A short path, and "own", "library", "python" or "runtime". `package` is the app's."""
    path = Path(filename)
    if path.is_relative_to(_RUNTIME):
        return str(path.relative_to(_RUNTIME.parent)), "runtime"
    for folder in path.parents:
        if folder.name in ("site-packages", "dist-packages"):
            path = path.relative_to(folder)
            return str(path), "own" if path.parts[0] == package else "library"
    if path.is_relative_to(_PYTHON):
        return str(path.relative_to(_PYTHON)), "python"
    if not path.is_absolute():  # generated code, such as <string>
        return filename, "python"
    return str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path), "own"
