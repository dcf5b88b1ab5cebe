"""Count the work that has been put off: what runs after a reply, and what lies in queues."""

import sys
import threading
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from types import CodeType
from typing import Any

from headroom_runtime.telemetry import heap
from headroom_runtime.telemetry.costs import stacks

QUEUES = [("asyncio", "Queue"), ("queue", "Queue"), ("queue", "SimpleQueue")]
QUEUES += [("gevent.queue", "SimpleQueue")]
WORTH_A_NAME = 10  # items in a queue

# The route of a handler that has replied and still runs, or the code of a task that outlives one.
PutOff = Callable[[], Iterable[str | CodeType]]


class Backlog:
    def __init__(self, put_off: PutOff, package: str) -> None:
        """Make it before the worker hides its objects from the collector."""
        self.put_off, self.package = put_off, package
        self.lasting = self.queues = heap.instances_of(QUEUES)
        self.names: dict[int, str] = {}

    def look_for_queues(self) -> None:
        """It walks the heap, so call it before the load and not during it."""
        self.queues = list({id(q): q for q in self.lasting + heap.instances_of(QUEUES)}.values())

    def count(self) -> list[tuple[str, str, int]]:
        """Each pile's kind, name and size. Call it from the loop."""
        counts = Counter(map(self._describe, self.put_off()))
        for thread in threading.enumerate():
            if thread.name.startswith("Thread-"):  # no pool's; its target follows in brackets
                counts["threads", thread.name.partition("(")[2].removesuffix(")")] += 1
        for queue in self.queues:
            if (size := queue.qsize()) >= WORTH_A_NAME:
                counts["queue", self._name(queue)] += size
        return [(*pile, count) for pile, count in counts.items()]

    def _describe(self, work: str | CodeType) -> tuple[str, str]:
        if isinstance(work, str):
            return "handlers", work
        file, _ = stacks.place(work.co_filename, self.package)
        return "tasks", f"{file}:{work.co_firstlineno}:{work.co_name}"

    def _name(self, queue: Any) -> str:
        if id(queue) not in self.names:
            self.names[id(queue)] = next(self._globals_that_hold(queue), "")
        return self.names[id(queue)]

    def _globals_that_hold(self, queue: Any) -> Iterator[str]:
        for name, module in list(sys.modules.items()):
            names = getattr(module, "__dict__", {})
            if stacks.place(names.get("__file__") or "", self.package)[1] == "own":
                for variable, value in list(names.items()):
                    if queue is (value._work_queue if type(value) is ThreadPoolExecutor else value):
                        yield f"{name}.{variable}"
