"""Lays samples out as the boxes of a flame graph."""

import itertools
from collections.abc import Iterator, Mapping

from headroom.analysis.diagnosis.blame import package
from headroom.analysis.diagnosis.profile import Sample
from headroom.result import Box

_NARROWEST = 0.004
_DEEPEST = 40
# They are under every request, and tell nothing.
_SERVER = ("<frozen runpy>", "gunicorn/", "uvicorn/", "uvloop/", "asyncio/runners.py")
_ENDS = {
    "blocked": "(blocking the loop)",
    "thread": "(waiting for a thread)",
    "connection": "(waiting for a connection)",
    "query": "(waiting for a query)",
    "outbound": "(waiting for another service)",
}

Label = tuple[str, str, bool]


def _labels(sample: Sample) -> Iterator[Label]:
    """Each of the user's functions has a box. A stretch inside one library has one."""
    yield sample.route, "", False
    frames = [f for f in sample.stack if f.origin != "runtime" and not f.file.startswith(_SERVER)]
    for library, group in itertools.groupby(frames, lambda f: f.origin != "own" and package(f)):
        stretch = list(group)
        if library:
            yield f"{library}: {stretch[0].function}", stretch[0].file, False
        else:
            yield from ((frame.function, frame.file, True) for frame in stretch)
    if sample.kind in _ENDS:
        yield _ENDS[sample.kind], "", False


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
