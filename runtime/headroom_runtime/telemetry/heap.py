"""Find the app's objects wherever they are: an app may be mounted in another, or wrapped."""

import gc
import sys
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any
from weakref import ref

MOST_OF_A_KIND = 1000  # more than this are data, which nobody looks for
_frozen: dict[int, list[ref[Any]]] = {}  # by the id of each of their classes
_readers = 0  # of stacks; the last to finish turns the collector on again


def instances(module: str, name: str) -> list[Any]:
    """There are none unless the app has imported the module."""
    return instances_of([(module, name)])


def instances_of(classes: Iterable[tuple[str, str]]) -> list[Any]:
    """In one walk of the heap."""
    named = (getattr(sys.modules.get(module), name, None) for module, name in classes)
    if not (kinds := tuple(filter(None, named))):
        return []
    frozen = [each() for kind in kinds for each in _frozen.get(id(kind), ())]
    return [each for each in frozen + gc.get_objects() if issubclass(type(each), kinds)]


@contextmanager
def reading_other_threads() -> Iterator[None]:
    """Python 3.11 may collect garbage halfway through making a frame's object.

    If the frame's own thread then gets to run and returns from it, the process crashes.
    """
    global _readers
    if must_pause := sys.version_info < (3, 12) and (_readers or gc.isenabled()):
        _readers += 1
        gc.disable()
    try:
        yield
    finally:
        if must_pause:
            _readers -= 1
            if not _readers:
                gc.enable()


def freeze() -> None:
    """Hide every object from the collector, and keep an index for `instances`.

    A forked process that walked them all, for either purpose, would copy the pages that it shares.
    """
    gc.collect()
    objects = gc.get_objects()
    counts = Counter(id(type(each)) for each in objects)
    for each in objects:
        kind = type(each)
        if counts[id(kind)] <= MOST_OF_A_KIND and kind.__weakrefoffset__:
            for base in kind.__mro__:
                _frozen.setdefault(id(base), []).append(ref(each))
    gc.freeze()
