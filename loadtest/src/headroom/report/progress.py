"""Shows a run as it goes, on standard error: a bar on a terminal, a line now and then in a log."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from typing import TypeVar

import rich.progress
from rich.console import Console

from headroom.options.units import show_ms
from headroom.wire.tally import Ledger
from headroom.wire.text import printable

_LOG_INTERVAL = 5.0
T = TypeVar("T")


class Progress:
    def __init__(self) -> None:
        self._console = Console(stderr=True, markup=False, highlight=False, emoji=False)

    def say(self, message: str) -> None:
        with suppress(OSError):  # a terminal that has gone must not stop a drill's clean-up
            self._console.print(printable(message), soft_wrap=True)

    def counting(self, label: str, things: Sequence[T]) -> Iterator[T]:
        if self._console.is_terminal:
            yield from rich.progress.track(things, label, console=self._console, transient=True)
            return
        next_update = time.monotonic() + _LOG_INTERVAL
        for done, thing in enumerate(things):
            if time.monotonic() > next_update:
                self.say(f"{label}: {done:,} of {len(things):,}")
                next_update = time.monotonic() + _LOG_INTERVAL
            yield thing

    @contextmanager
    def run(
        self, label: str, warmup: float, duration: float
    ) -> Iterator[Callable[[float, Ledger | None], None]]:
        """A duration of 0 stands for one that is not known yet."""
        on_terminal = self._console.is_terminal
        bar = rich.progress.Progress(
            rich.progress.TextColumn(label, markup=False),
            rich.progress.BarColumn(bar_width=16),
            rich.progress.TextColumn("{task.description}", markup=False),
            console=self._console,
            transient=True,
            auto_refresh=False,
        )
        task = bar.add_task("starting", total=warmup + duration if duration else None)
        next_update = 0.0

        def watch(elapsed: float, ledger: Ledger | None) -> None:
            nonlocal next_update
            if elapsed < next_update:
                return
            next_update = elapsed + (0.25 if on_terminal else _LOG_INTERVAL)
            status = _status(elapsed - warmup, duration, ledger)
            if on_terminal:
                bar.update(task, completed=elapsed, description=status, refresh=True)
            else:
                self.say(f"{label}: {status}")

        with bar if on_terminal else nullcontext():
            yield watch


def _status(measured: float, duration: float, ledger: Ledger | None) -> str:
    if measured < 0:
        return "warming up"
    status = f"{measured:.0f} of {duration:g} s" if measured <= duration else "last replies"
    if not duration:
        status = f"{measured:.0f} s"
    if ledger:
        latency = ledger.total.latency
        status += f", {latency.total:,} good, {ledger.total.failures:,} failed"
        if latency.counts:
            status += f", p99 {show_ms(latency.percentile(99))}"
    return status
