"""A worker's side of /profile: while anyone asks, sample, and send them a line twice a second."""

import json
import math
import os
import socket
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterable
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from time import monotonic, process_time
from types import CodeType
from typing import Any, Protocol

from headroom_runtime.plan import Plan
from headroom_runtime.telemetry.costs import clocks, stacks
from headroom_runtime.telemetry.costs.accounts import LateName, Ledger
from headroom_runtime.telemetry.costs.budget import BUSY
from headroom_runtime.telemetry.profiles.background import Background
from headroom_runtime.telemetry.profiles.backlog import Backlog
from headroom_runtime.telemetry.profiles.sampler import Sampler
from headroom_runtime.telemetry.unpatched import unpatched

LOOK_EVERY = 0.04
CPU_BETWEEN_BUSY_LOOKS = 0.06
SEND_EVERY = 0.5
# The code that measures is no part of what it measures, so stacks leave its frames out.
_MEASURING_CODE = f"{Path(__file__).parents[1]}/"
NO_ROUTE = ""  # of what no request is waiting for


class Work(Protocol):
    """What a worker knows of all that runs in it."""

    def runs_a_request(self) -> bool: ...

    def request_in_hand(self) -> object: ...

    def put_off(self) -> Iterable[str | CodeType]: ...


class Profiler:
    def __init__(
        self, ledger: Ledger, askers: Path, plan: Plan, memory: Callable[[], int], work: Work
    ) -> None:
        """Make it on the loop's thread. Each asker listens on a socket in `askers`."""
        self.ledger, self.askers, self.memory = ledger, askers, memory
        self.cpus = plan.cpus_a_worker
        self.package = plan.app.partition(":")[0].partition(".")[0]
        self.worker_model = plan.worker_model or "asyncio"
        self.sampler: Sampler | None = None
        self.work, self.backlog = work, Backlog(work.put_off, self.package)
        self.piles: list[tuple[str, str, int]] = []
        self.lasting = ExitStack()
        self.starved = self.lasting.enter_context(clocks.following_this_thread())
        self._last_beat = self._adjusted = monotonic()
        self.cpu, self._waited, self._pause = process_time(), self.starved(), LOOK_EVERY
        ledger.budget.adjust(self.cpus, self.cpus, 0, is_asked=False)

    def beat(self) -> bool:
        """Call several times a second, from the loop. Says whether `cpu` was read anew."""
        before, self._last_beat = self._last_beat, (now := monotonic())
        self.ledger.budget.refill(now - before)
        if now - self._adjusted < SEND_EVERY:
            return False
        cpu, waited = self.cpu, self._waited
        self.cpu, self._waited = process_time(), self.starved()
        cpu = max(self.cpu - cpu, 1e-6)
        # Where other processes compete, it can get less than the share that was planned.
        share = min(self.cpus, cpu / (cpu + max(self._waited - waited, 0)))
        busy, self._adjusted = cpu / (now - self._adjusted) / share, now
        # Each look takes the GIL, and a worker that computes has few waits to show.
        self._pause = min(CPU_BETWEEN_BUSY_LOOKS / share, SEND_EVERY) if busy > BUSY else LOOK_EVERY
        if not self._sockets():
            self.stop()
        elif not self.sampler:
            self.backlog.look_for_queues()
            background = Background(self.package, self.work.runs_a_request, self.starved)
            loop_thread = unpatched("_thread.get_ident")()
            self.sampler = Sampler(self.ledger, loop_thread, background, self.work.request_in_hand)
            unpatched("_thread.start_new_thread")(self._run, (self.sampler,))
        self.piles = self.backlog.count() if self.sampler else []
        self.ledger.budget.adjust(self.cpus, share, busy, is_asked=bool(self.sampler))
        return True

    def stop(self) -> None:
        if sampler := self.sampler:
            self.sampler = None
            sampler.stop()

    def _sockets(self) -> list[str]:
        try:
            return os.listdir(self.askers)  # noqa: PTH208 (several times as quick)
        except OSError:
            return []

    def _run(self, sampler: Sampler) -> None:
        # While this thread holds the GIL and waits for a CPU, the loop is not blocked by the app.
        sleep = unpatched("time.sleep")
        with clocks.following_this_thread():
            looked = sent = monotonic()
            cpu, starved = process_time(), self.starved()
            while self.sampler is sampler:
                sleep(self._pause * sampler.random.uniform(0.5, 1.5))  # in step with nothing
                now = monotonic()
                with suppress(OSError):  # a thread has just ended
                    sampler.look(now - looked)
                looked = now
                if now - sent >= SEND_EVERY:
                    before, cpu, starved = (cpu, starved), process_time(), self.starved()
                    line = {
                        "worker": os.getpid(),
                        "worker_model": self.worker_model,
                        "seconds": now - sent,
                        "cpu": cpu - before[0],
                        "starved": starved - before[1],
                        "memory": self.memory(),
                        "costs": _costs(sampler),
                        "collections": _taken(sampler.background.pauses),
                        "piles": self.piles,
                    }
                    self._send(line | self._stacks(sampler))
                    sent = now

    def _stacks(self, sampler: Sampler) -> dict[str, Any]:
        totals: defaultdict[Any, float] = defaultdict(float)
        names: dict[LateName, str] = {}
        for sample in _taken(sampler.samples):
            request, place, value = sample
            name = names.get(request) or names.setdefault(request, " ".join(request.name()))
            if request.is_open and name.endswith(" unmatched"):  # it has yet to reach its route
                sampler.samples.append(sample)
            else:
                totals[name, place] += value * request.weight
        for kind, detail, stack, value in _taken(sampler.background.samples):
            totals[NO_ROUTE, (kind, detail, False, False, stack)] += value
        numbers: dict[tuple[str, int, str, str], int] = {}
        samples = []
        for (route, (kind, detail, in_transaction, in_thread, stack)), value in totals.items():
            frames = []
            for code, line in stack:
                if code.co_filename.startswith(_MEASURING_CODE):
                    continue
                file, origin = stacks.place(code.co_filename, self.package)
                frame = file, line, stacks.function_name(code), origin
                frames.append(numbers.setdefault(frame, len(numbers)))
            samples.append((route, kind, detail, in_transaction, in_thread, value, frames))
        return {"frames": list(numbers), "samples": samples}

    def _send(self, line: dict[str, Any]) -> None:
        data = json.dumps(line, separators=(",", ":")).encode() + b"\n"
        for name in self._sockets():
            with suppress(OSError), closing(unpatched("socket.socket")(socket.AF_UNIX)) as asker:
                asker.settimeout(SEND_EVERY)
                asker.connect(str(self.askers / name))
                asker.sendall(data)


def _taken(items: deque[Any]) -> list[Any]:
    """Another thread may be adding more."""
    return [items.popleft() for _ in range(len(items))]


def _costs(sampler: Sampler) -> list[tuple[str, Counter[str]]]:
    """Requests of like duration are summed, so that the slow ones can be read apart."""
    groups: defaultdict[tuple[str, int], Counter[str]] = defaultdict(Counter)
    for account in _taken(sampler.closed):
        duration = round(2 * math.log2(max(account.spent["total"], 0.001)))
        group: Any = groups[" ".join(account.name()), duration]
        group["requests"] += account.weight
        for kind, value in tuple(account.spent.items()):
            group[kind] += value * account.weight
    return [(route, group) for (route, _), group in groups.items()]
