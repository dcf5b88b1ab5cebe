"""What a drill needs of a deployment, wherever it runs."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

from headroom.analysis.fleet.replica import Pod
from headroom.errors import CannotRun
from headroom.options import interrupt
from headroom.result import Service

TIME_TO_SCALE = 600.0
# A pod that is stuck may only be waiting for a new node, so it gets this share of --patience.
_STUCK_SHARE = 0.2


@dataclass(frozen=True)
class Replica:
    name: str
    node: str
    ready: bool
    problem: str | None = None


class Target(Protocol):
    name: str
    """In words, with the place where it runs."""
    count: int
    """The replicas that it had when it was opened."""

    def url(self) -> str:
        """Where to send the load if the user has not said."""

    def describe(self) -> tuple[Service, Pod]:
        """Its image, and the size of one replica."""

    def replicas(self) -> list[Replica]: ...

    def obstacle(self) -> str | None:
        """Why a replica has not even been created."""

    def refuse_unless_able(self, scale: bool, restart: bool, kill: bool) -> None: ...

    def scale_command(self, count: int) -> list[str]: ...

    def restore(self) -> None: ...

    def kill(self, replica: Replica) -> None: ...

    def revive(self, replica: Replica) -> None:
        """Starts a killed replica again, where nothing else would."""

    def exec_command(self, replica: Replica) -> list[str]:
        """Runs the words that follow it in the replica, with standard input."""

    def log_command(self, replica: Replica) -> list[str]:
        """Prints what the replica has logged in the last half minute."""


def exec_commands(target: Target, replicas: Sequence[Replica]) -> dict[str, list[str]]:
    """For each ready replica, the command that runs a program in it."""
    return {replica.name: target.exec_command(replica) for replica in replicas if replica.ready}


class ReplicaWatch:
    """Tells the user of a stuck replica at once, and gives up if it stays stuck."""

    def __init__(self, patience: float, say: Callable[[str], None]) -> None:
        self._patience, self._limit = patience, patience * _STUCK_SHARE
        self._say = say
        self._since: float | None = None

    def see(self, replicas: Sequence[Replica], obstacle: str | None = None) -> None:
        problem = next((f"{r.name} {r.problem}" for r in replicas if r.problem), obstacle)
        if not problem:
            if all(replica.ready for replica in replicas):
                self._since = None
        elif self._since is None:
            self._since = time.monotonic()
            self._say(f"{problem}; waiting up to {self._limit:g} s")
        elif time.monotonic() - self._since > self._limit:
            raise CannotRun(problem)

    def until_ready(
        self, look: Callable[[], list[Replica]], obstacle: Callable[[], str | None], count: int
    ) -> None:
        """Until there are just so many, all ready. One that is leaving still takes requests."""
        deadline = time.monotonic() + self._patience
        while True:
            replicas = look()
            ready = sum(replica.ready for replica in replicas)
            if ready == len(replicas) == count:
                return
            self.see(replicas, obstacle() if len(replicas) < count else None)
            if time.monotonic() > deadline:
                raise CannotRun(
                    f"after {self._patience:g} s, {ready} of {len(replicas)} are ready and {count} "
                    "are wanted; read their logs, look for something else that sets the count, "
                    "or raise --patience"
                )
            interrupt.pause(0.5)
