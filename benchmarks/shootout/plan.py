"""Which cells a run has, and in what order. A cell is one workload on one server in one round."""

import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase

from benchmarks.shootout.entries import Contender, Generated
from benchmarks.shootout.workloads import JOBS, Job

DIRECT, PROXIED = "direct", "nginx"
Key = tuple[str, str, str, int]  # contender, group, workload, round


@dataclass(frozen=True)
class Choices:
    seed: int
    rounds: int = 3
    seconds: int | None = None  # for every workload, in place of its own
    everything: bool = False
    contenders: Sequence[str] = ("*",)
    workloads: Sequence[str] = ("*",)

    def seconds_of(self, job: Job) -> int:
        return self.seconds or job.seconds


@dataclass(frozen=True)
class Heat:
    """The cells that share one start of a server."""

    contender: Contender
    group: str
    round: int
    jobs: tuple[Job, ...]

    def key(self, job: Job) -> Key:
        return self.contender.name, self.group, job.name, self.round


def plan(contenders: Sequence[Contender], choices: Choices) -> list[Heat]:
    """Round by round, so that a run cut short has measured everything about equally often."""
    _refuse_unknown("contender", choices.contenders, [each.name for each in contenders])
    _refuse_unknown("workload", choices.workloads, list(JOBS))
    shuffler, heats = random.Random(choices.seed), []
    for number in range(1, choices.rounds + 1):
        this_round = []
        for contender in contenders:
            for group, jobs in _suites(contender, choices):
                shuffler.shuffle(jobs)
                jobs.sort(key=lambda job: job.is_heavy and job.load.connections)
                this_round.append(Heat(contender, group, number, tuple(jobs)))
        shuffler.shuffle(this_round)
        heats += this_round
    return heats


def _suites(contender: Contender, choices: Choices) -> Iterator[tuple[str, list[Job]]]:
    if not _matches(contender.name, choices.contenders):
        return
    for group, names in _workloads_by_group(contender, choices.everything).items():
        jobs = [JOBS[name] for name in names if _matches(name, choices.workloads)]
        for suite in dict.fromkeys(job.suite for job in jobs):
            yield group, [job for job in jobs if job.suite == suite]


def _workloads_by_group(contender: Contender, everything: bool) -> dict[str, Sequence[str]]:
    if isinstance(contender, Generated):
        return {PROXIED: contender.workloads}
    if everything:
        return {DIRECT: contender.workloads, PROXIED: contender.workloads}
    return {DIRECT: ("hello", *contender.also), PROXIED: contender.app.workloads}


def _matches(name: str, patterns: Sequence[str]) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in patterns)


def _refuse_unknown(kind: str, patterns: Sequence[str], names: Sequence[str]) -> None:
    for pattern in patterns:
        if not any(fnmatchcase(name, pattern) for name in names):
            raise SystemExit(f'--{kind}: "{pattern}" matches none of {", ".join(names)}')
