"""Gives each task its weight, and works out how much the tasks cover."""

import re
from collections import Counter
from dataclasses import dataclass

from headroom.commands.scenario import mix
from headroom.commands.scenario.api.description import Operation
from headroom.commands.scenario.api.effects import Effect, effect, says_login, says_sign_up
from headroom.commands.scenario.code import script
from headroom.commands.scenario.code.script import Piece, Task
from headroom.commands.scenario.tasks import Tasks
from headroom.commands.scenario.traffic.journey import Journey
from headroom.commands.scenario.traffic.lines import UNREADABLE
from headroom.commands.scenario.traffic.tally import Traffic

# With no traffic to go by. A login hashes a password, and may cost as much as a hundred reads.
_READ, _WRITE, _SHARE_OF_LOGINS = 5, 1, 0.01
_TAKEN = ("client", "environment", "host", "run", "start", "stop", "tasks", "wait", "weight")


@dataclass
class Coverage:
    covered: int
    total: int
    of_what: str
    unit: str = ""
    more: str = ""
    unknown: int = 0  # lines that may have been requests

    @property
    def is_enough(self) -> bool:
        return self.covered * 2 >= self.total + self.unknown

    def __str__(self) -> str:
        share = self.covered * 1000 // self.total / 10  # rounded down, so that 100% means all
        counts = f"{self.covered:,} of {self.total:,} {self.unit}".strip()
        return f"{share:g}% of {self.of_what} ({counts}){self.more}"


class Plan:
    def __init__(self, tasks: Tasks, journeys: list[Journey], traffic: Traffic | None) -> None:
        self._tasks, self._traffic = tasks, traffic
        self._journeys = [each for each in journeys if each.sends]
        self._recorded = sum(each.sends.total() + len(each.failed) for each in journeys)
        login = tasks.runner.login
        capped = [each for each in (login.logging_in, login.signing_up) if each] if login else []
        sends = {str(operation): each.sends for operation, each in tasks.working.items()}
        sends |= {each.name: each.sends for each in self._journeys}
        self.wanted = self._wanted(capped)
        self._runs = mix.runs(sends, self.wanted, list(map(str, capped)))
        self.sent = mix.requests(sends, self._runs)
        self.operations = [each for each in tasks.working if self.sent.get(str(each))]

    def _wanted(self, capped: list[Operation]) -> dict[str, float]:
        if self._traffic:
            return {str(each): count for each, count in self._traffic.counts.items()}
        working = self._tasks.working
        guess = {o: float(_READ if effect(o) == Effect.READS else _WRITE) for o in working}
        most = min(sum(guess.values()) * _SHARE_OF_LOGINS, _WRITE)
        pages = [o for o in guess if o.is_get and (says_login(o.path) or says_sign_up(o.path))]
        guess |= dict.fromkeys([*capped, *pages] if guess else (), most)
        return {str(each): weight for each, weight in guess.items()}

    def tasks(self) -> list[Task]:
        pieces = {str(operation): each.piece for operation, each in self._tasks.working.items()}
        pieces |= {each.name: each.piece for each in self._journeys}
        made = script.needed(pieces[key] for key in self._runs)
        for operation, ids in self._tasks.finder.made_by.items():
            if operation.method == "POST" and ids in made and str(operation) in pieces:
                pieces[str(operation)] = Piece([f"self.{ids.making}()"], [ids])
        taken = {*_TAKEN, "get_ids", "on_start", "api", "spare", *(ids.making for ids in made)}
        names = {key: re.sub(r"^(.*)\.har\b", r"journey \1", key) for key in self._runs}
        return [
            Task(script.identifier(names[key], taken), weight, pieces[key])
            for key, weight in mix.weights(self._runs).items()
        ]

    def on_the_way(self) -> list[str]:
        """The requests that have no task of their own, and are in no journey."""
        own = {*map(str, self.operations), *(n for each in self._journeys for n in each.sends)}
        return [name for name in self.sent if name not in own]

    def lacking(self) -> Counter[str]:
        """The traffic's requests that no task stands for."""
        assert self._traffic
        found = self._traffic.others.copy()
        for operation, count in self._traffic.counts.items():
            working = self._tasks.working.get(operation)
            sent = min(self.sent.get(str(operation), 0), count)
            found[str(operation)] = count - round(sent * (working.share if working else 1))
        return +found

    def excess(self) -> dict[str, float]:
        """The shares of requests that other tasks need more of than the traffic has."""
        total = sum(self.sent.values())
        over = {name: sent - self.wanted.get(name, 0) for name, sent in self.sent.items()}
        return {name: self.sent[name] / total for name in over if over[name] > total / 100}

    def coverage(self) -> Coverage:
        if traffic := self._traffic:
            covered = traffic.counts.total() + traffic.others.total() - self.lacking().total()
            more = ", without its query strings" if traffic.hides_queries else ""
            if unread := traffic.left_out[UNREADABLE]:
                more += f"; {unread:,} more of its lines could not be read"
            return Coverage(covered, traffic.total, "the traffic", "requests", more, unread)
        if self._recorded:
            covered = sum(each.sends.total() for each in self._journeys)
            return Coverage(covered, self._recorded, "what a browser recorded", "requests")
        described, more = self._tasks.api.described, ", with weights that are a guess"
        covered = len(described.intersection(self.operations))
        return Coverage(covered, len(described), "the API's operations", more=more)
