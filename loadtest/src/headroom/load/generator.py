"""Runs load on a Locust master and its workers, here and on other hosts."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import TypeVar

from headroom.analysis import verdict
from headroom.analysis.diagnosis.profile import Profile
from headroom.errors import CannotRun
from headroom.load import load_pods, machine
from headroom.load.processes import Processes
from headroom.options import interrupt, tags
from headroom.options.settings import AUTO, MOST_PROCESSES, Settings
from headroom.report.progress import Progress
from headroom.result import Check, Result
from headroom.targets.profiles import ProfileReader
from headroom.wire import messages
from headroom.wire.tally import Ledger
from headroom.wire.urls import masked_url

_TIME_TO_JOIN = 120.0
_SILENCE = 10.0
_TIME_TO_STOP = 4.0
_TIME_TO_END = 120.0
# `auto` starts a process for this much of the rate, which leaves room for a costly locustfile.
_RATE_OF_A_PROCESS = 500
# A search's rates are not known in advance, and this many processes outrun any one replica.
_PROCESSES_FOR_A_SEARCH = 8

M = TypeVar("M", bound=messages.Message)
Watcher = Callable[[float, Ledger], None]


def timestamp() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")


@dataclass
class Measurement:
    url: str
    ledger: Ledger
    rate: float
    started_at: str = field(default_factory=timestamp)
    profile: Profile = field(default_factory=Profile)
    duration: float = 0.0
    cut_short: Check | None = None


class _CutShort(Exception):
    def __init__(self, code: str, message: str) -> None:
        self.check = verdict.cut_short(code, message)


def _resolved(locustfile: Path | None) -> str | None:
    if locustfile and not locustfile.is_file():
        raise CannotRun(
            f"there is no locustfile at {locustfile}; check the path, or have `make scenario` or "
            "`headroom scenario` write one"
        )
    return str(locustfile.absolute()) if locustfile else None


class LoadGenerator:
    """The same workers serve every run, so a search pays for their start once."""

    def __init__(
        self, settings: Settings, processes: Processes, profiles: ProfileReader, progress: Progress
    ) -> None:
        self.profiles, self.progress = profiles, progress
        self._settings = settings
        self._processes = processes
        self._locustfile = _resolved(settings.locustfile)
        self._workers: list[str] = []
        self._early: list[messages.Hello] = []  # a worker may join before its master has reported
        self._master = processes.start()
        self._duration = 0.0
        self.ramp_time = 0.0  # of the last run, as far as its journeys made it long
        self._waits: set[bool] = set()  # of this run, by whether their length is known
        self._tags = tags.chosen(settings)
        self._watchers: list[Watcher] = []

    def run(
        self,
        rate: float,
        warmup: float,
        duration: float,
        lead_in: tuple[float, float] | None = None,
        keep_seconds: bool = False,
        headers: dict[str, str] | None = None,
        ramps: bool = False,
        keeps_users: bool = False,
    ) -> Measurement:
        """See `messages.Job` for the last two."""
        self._duration = duration
        settings = self._settings
        url = masked_url(settings.address or "")
        measurement = Measurement(url, Ledger(settings.timeout, keep_seconds), rate)
        try:
            self._workers = self._workers or self._assemble()
            job = messages.Job(
                workers=self._workers,
                url=settings.address,
                headers=settings.headers | (headers or {}),
                insecure=settings.insecure,
                rate=rate,
                warmup=warmup,
                duration=duration,
                timeout=settings.timeout,
                slowest_allowed=settings.p99 / 1000,
                arrivals=settings.arrivals,
                seed=settings.seed,
                lead_in=lead_in,
                expect=settings.expect,
                tags=self._tags,
                arguments=list(settings.arguments),
                routes_with_limits=list(settings.routes),
                reject=settings.reject,
                max_gap=settings.max_gap,
                ramps=ramps and bool(self._locustfile),
                keeps_users=keeps_users,
            )
            self._master.send(job)
            patience = settings.timeout + _TIME_TO_JOIN + job.ramps * 2 * messages.LONGEST_JOURNEY
            asked = time.monotonic()
            self._waits.clear()
            try:
                ready = self._gather(messages.Ready, len(job.workers), patience)
            except _CutShort as cut:
                if job.ramps and cut.check.code == "stopped":
                    self._follow(job, measurement)  # which only takes the workers' last reports
                raise
            self.ramp_time = time.monotonic() - asked if self._waits else 0.0
            measurement.url = ready[0].url
            self._follow(job, measurement)
        except _CutShort as cut:
            measurement.cut_short = cut.check
        return measurement

    def finish(self, at: float) -> None:
        """For a watcher to call: ends the timetable early, at a time still to come."""
        self._duration = at
        self._master.send(messages.Finish(at))

    @contextmanager
    def watched_by(self, watcher: Watcher) -> Iterator[None]:
        """Adds a watcher to every run in the block."""
        self._watchers.append(watcher)
        try:
            yield
        finally:
            self._watchers.remove(watcher)

    def end(self, result: Result) -> Result:
        """Ends Locust's test, and adds to the result what the locustfile held against it."""
        if not self._locustfile or result.has_reason(*verdict.CUT_SHORT):
            return result
        self._master.send(messages.End())
        deadline = time.monotonic() + _TIME_TO_END
        ended: list[messages.Ended] = []
        while not any(process.is_last for process in ended):
            if problem := self._cannot_end(deadline):
                ended.append(messages.Ended("", [problem], is_last=True))
            else:
                ended += [m for m in self._processes.receive() if isinstance(m, messages.Ended)]
        for check in (check for process in ended for check in process.checks):
            if check not in result.checks:
                verdict.conclude(result, [check])
        return result

    def _cannot_end(self, deadline: float) -> Check | None:
        if interrupt.requested.is_set():
            return verdict.cut_short("interrupted", interrupt.MESSAGE)
        if self._master.popen.poll() is not None or any(self._processes.exit_statuses):
            return verdict.cut_short("worker_lost", "a load process died while shutting down")
        if time.monotonic() > deadline:
            message = f"the locustfile's shutdown listeners took over {_TIME_TO_END:g} s"
            return verdict.cut_short("worker_lost", message)
        return None

    def _assemble(self) -> list[str]:
        settings, arguments = self._settings, list(self._settings.arguments)

        def boot(role: str, master: tuple[str, int] = ("127.0.0.1", 0)) -> messages.Boot:
            return messages.Boot(role, self._locustfile, settings.address, master, arguments)

        if settings.processes == 1 and not settings.workers:
            self._master.send(boot("local"))
        else:
            host, port = settings.listen or ("127.0.0.1", 0)
            self._master.send(boot("master", (host, port)))
            local = [self._processes.start() for _ in range(settings.processes)]
            port = self._gather(messages.Listening, 1, _TIME_TO_JOIN)[0].port
            host = {"0.0.0.0": "127.0.0.1", "[::]": "[::1]"}.get(host, host)
            for process in local:
                process.send(boot("worker", (host, port)))
        joined = self._gather(messages.Hello, settings.processes + settings.workers, _TIME_TO_JOIN)
        for hello in joined:
            if hello.fingerprint != messages.fingerprint(self._locustfile):
                raise CannotRun(
                    f"the worker on {_host(hello.worker)} has another locustfile or headroom; give "
                    "every `headroom worker` this version, and the same locustfile or none"
                )
        return [hello.worker for hello in joined]

    def _gather(self, kind: type[M], count: int, patience: float) -> list[M]:
        deadline = time.monotonic() + patience
        gathered: list[M] = [each for each in self._early if isinstance(each, kind)]
        while len(gathered) < count:
            for message in self._processes.receive():
                if isinstance(message, kind):
                    gathered.append(message)
                elif isinstance(message, messages.Hello):
                    self._early.append(message)
                elif isinstance(message, messages.Ramping):
                    self._announce(message)
            self._raise_if_cut_short()
            if time.monotonic() > deadline:
                raise CannotRun(
                    f"only {len(gathered)} of {count} workers answered in {patience:g} s; "
                    "check that each is running and can reach the --listen address"
                )
        return gathered[:count]

    def _announce(self, wait: messages.Ramping) -> None:
        """Every worker says the same, so each kind of wait is shown once."""
        if bool(wait.seconds) not in self._waits:
            self._waits.add(bool(wait.seconds))
            self.progress.say(_ramping(wait.seconds))

    def _raise_if_cut_short(self) -> None:
        if interrupt.requested.is_set():
            raise _CutShort("interrupted", interrupt.MESSAGE)
        for halt in self._processes.halts:
            raise _CutShort("stopped", halt)
        for loss in self._processes.losses:
            raise _CutShort("worker_lost", loss)
        for status in self._processes.exit_statuses:
            raise CannotRun(f"a load process ended early with status {status}; see above for why")

    def _follow(self, job: messages.Job, measurement: Measurement) -> None:
        self._master.send(messages.Go())
        started = time.monotonic()
        self.profiles.record_from(started + job.warmup, measurement.profile)
        last_heard = dict.fromkeys(job.workers, started)

        def take_reports() -> None:
            for report in self._processes.receive():
                if isinstance(report, messages.Report) and report.worker in last_heard:
                    measurement.ledger.add(report.worker, report.tally)
                    last_heard[report.worker] = time.monotonic()
                    if report.final:
                        del last_heard[report.worker]

        try:
            while last_heard:
                looked = time.monotonic()
                take_reports()
                self._raise_if_cut_short()
                for watcher in self._watchers:
                    watcher(time.monotonic() - started, measurement.ledger)
                for worker, heard in last_heard.items():
                    if looked - heard > _SILENCE:
                        message = f"the worker on {_host(worker)} was silent for {_SILENCE:g} s"
                        raise _CutShort("worker_lost", message)
            measurement.duration = self._duration
        except _CutShort:
            stopped = time.monotonic()
            measurement.duration = min(max(stopped - started - job.warmup, 0), self._duration)
            self._master.send(messages.Stop())
            while last_heard and time.monotonic() < stopped + _TIME_TO_STOP:
                take_reports()
            raise


def _ramping(seconds: float | None) -> str:
    if seconds:
        return f"starting journeys for {seconds:.0f} s, until every step has its share of the load"
    return f"waiting for each task to end once, for at most {messages.LONGEST_JOURNEY:g} s"


def _host(worker: str) -> str:
    """Locust names a worker by its host and a random suffix."""
    return worker.rpartition("_")[0]


@contextmanager
def start(
    settings: Settings, progress: Progress, rate: float | None = None
) -> Iterator[LoadGenerator]:
    """`rate` is the highest that will be sent, if that is known."""
    validate(settings)
    with ProfileReader(settings.metrics) as profiles:
        most = math.ceil(rate / _RATE_OF_A_PROCESS) if rate else _PROCESSES_FOR_A_SEARCH
        count = settings.in_cluster or _process_count(settings, most)
        place = load_pods.start(settings, progress) if settings.in_cluster else Processes()
        with place as processes:
            yield LoadGenerator(replace(settings, processes=count), processes, profiles, progress)


def _process_count(settings: Settings, most_needed: int) -> int:
    count, room = settings.processes, machine.room_for_processes()
    if count == AUTO:
        return min(machine.cpu_allowance(), most_needed, room)
    if count > room:
        raise CannotRun(f"--processes: the free memory is enough for {room}, not {count}")
    return count


def validate(settings: Settings) -> None:
    _resolved(settings.locustfile)
    if not settings.address and not settings.locustfile:
        raise CannotRun(
            "there is nothing to load; give a URL, or run this where capacity.toml "
            "or loadtest/capacity.toml names a locustfile"
        )
    if not settings.processes and not settings.workers:
        raise CannotRun("--processes 0 sends nothing; raise it, or add --workers")
    if not settings.locustfile and (settings.arguments or settings.tags or settings.exclude_tags):
        raise CannotRun("tags, and arguments after --, are for a locustfile; name one with -f")
    if settings.workers and not settings.listen:
        raise CannotRun("--workers needs an address that they can reach; add --listen HOST:5557")
    if settings.in_cluster and (
        settings.workers or settings.listen or settings.processes not in (1, AUTO)
    ):
        raise CannotRun("--in-cluster N sends all the load; drop --processes, --workers, --listen")


def work_for(master: tuple[str, int], settings: Settings) -> None:
    """Lends this machine to a master elsewhere, until that one is done."""
    locustfile = _resolved(settings.locustfile)
    boot = messages.Boot("worker", locustfile, None, master, list(settings.arguments))
    count = _process_count(settings, MOST_PROCESSES)
    with Processes() as processes:
        for _ in range(count):
            processes.start().send(boot)
        while len(processes.exit_statuses) < count:
            if interrupt.requested.is_set():
                return
            processes.receive()
        if any(processes.exit_statuses):
            raise CannotRun("a load process ended early; see above for why")
