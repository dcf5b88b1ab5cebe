"""Lays samples out as the boxes of a flame graph."""

import itertools
from collections.abc import Iterator, Mapping

from headroom.analysis.diagnosis.blame import is_framework, package
from headroom.analysis.diagnosis.profile import Frame, Sample
from headroom.result import Box

_NARROWEST = 0.004
_DEEPEST = 40
_MOST_LIBRARIES = 2  # below the user's last function
# They are under every request, and tell nothing.
_SERVER = ("<frozen runpy>", "gunicorn/", "uvicorn/", "uvloop/", "asyncio/runners.py")
_ENDS = {
    "blocked": "(blocking the loop)",
    "lock": "(waiting for a lock)",
    "pool": "(waiting for a pool)",
    "thread": "(waiting for a thread)",
    "connection": "(waiting for a connection)",
    "query": "(waiting for a query)",
    "outbound": "(waiting for another service)",
}

Label = tuple[str, str, bool]
_FRAMEWORK: Label = "(the framework)", "", False


def _labels(sample: Sample) -> Iterator[Label]:
    """Each of the user's functions has a box. What lies between two of them has at most one."""
    yield sample.route, "", False
    if sample.kind == "gc":  # it starts at any line
        yield "(garbage collection)", "", False
        return
    frames = [f for f in sample.stack if f.origin != "runtime" and not f.file.startswith(_SERVER)]
    runs = [list(run) for _, run in itertools.groupby(frames, lambda frame: frame.origin == "own")]
    for run in runs:
        if run[0].origin == "own":
            yield from ((frame.function, frame.file, True) for frame in run)
        elif run is runs[-1]:
            yield from itertools.islice(_libraries(run), _MOST_LIBRARIES)
        elif called := [
            frame for frame in run if frame.origin == "library" and not is_framework(frame)
        ]:
            yield next(_libraries(called))
    if end := _ENDS.get(sample.detail if sample.detail in ("lock", "pool") else sample.kind):
        yield end, "", False


def _libraries(frames: list[Frame]) -> Iterator[Label]:
    """A box for each stretch inside one library. Python's own modules only join those up."""
    named = [frame for frame in frames if frame.origin == "library"] or frames[:1]
    for library, stretch in itertools.groupby(
        named, lambda f: "" if is_framework(f) else package(f)
    ):
        first = next(stretch)
        yield (f"{library}: {first.function}", first.file, False) if library else _FRAMEWORK


def boxes(samples: Mapping[Sample, float]) -> list[Box]:
    total = sum(samples.values())
    if total <= 0:
        return []
    stacks = sorted((list(_labels(sample)), value / total) for sample, value in samples.items())
    return list(_row(stacks, 0, 0.0))


def _row(stacks: list[tuple[list[Label], float]], depth: int, start: float) -> Iterator[Box]:
    deeper = (stack for stack in stacks if len(stack[0]) > depth)
    for label, group in itertools.groupby(deeper, lambda stack: stack[0][depth]):
        inside = list(group)
        width = sum(share for _, share in inside)
        if width >= _NARROWEST and depth < _DEEPEST:
            yield Box(depth, round(start, 4), round(width, 4), *label)
            yield from _row(inside, depth + 1, start)
        start += width
