"""Requests that are refused without a login, and so show whether one has worked."""

from contextlib import suppress
from itertools import islice

from headroom.commands.scenario.api.client import REFUSED, Unusable
from headroom.commands.scenario.api.description import MALFORMED, PARAMETER, Operation
from headroom.commands.scenario.api.effects import (
    Effect,
    adds_to_collection,
    effect,
    is_about_own_account,
)
from headroom.commands.scenario.code.calls import ItemChoice, calls
from headroom.commands.scenario.code.runner import TaskRunner
from headroom.commands.scenario.code.script import Piece
from headroom.commands.scenario.login.ways import has_password
from headroom.helpers.sessions import Session

_MOST_READS, _MOST_WRITES, _ENOUGH = 60, 5, 6


class Probes:
    def __init__(self, runner: TaskRunner, writes: bool) -> None:
        self._runner = runner
        self._refused: dict[Operation, tuple[Piece, int]] = {}
        reads, adds = list[Operation](), list[Operation]()
        for each in sorted(runner.api.operations, key=_unlikeliness):
            with suppress(*MALFORMED):
                if each.method == "GET" and effect(each) == Effect.READS:
                    reads.append(each)
                elif writes and effect(each) == Effect.ADDS and "{" not in each.path:
                    adds += [each] if adds_to_collection(each) and not has_password(each) else []
        self._collect(reads[:_MOST_READS])
        self._collect([] if self._refused else adds[:_MOST_WRITES])

    def __bool__(self) -> bool:
        return bool(self._refused)

    def __str__(self) -> str:
        return ", ".join(map(str, islice(self._refused, 2)))

    def _collect(self, operations: list[Operation]) -> None:
        for each in operations:
            fragments = ["1"] * len(PARAMETER.findall(each.path))
            choice = ItemChoice(fragments=fragments, sender="session")
            self._runner.namespace["session"] = session = Session(self._runner.client)
            with suppress(Unusable, *MALFORMED):
                call = next(calls(each, choice, lambda _: None, self._runner))
                if (status := self._status(piece := call.then(call.code), session)) in REFUSED:
                    self._refused[each] = piece, status
            if len(self._refused) >= _ENOUGH:
                return

    def let_in(self, session: Session) -> bool:
        """With nothing to ask, any session is taken to work. 403 after 401 knows who is asking."""
        for operation, (piece, before) in self._refused.items():
            status = self._status(piece, session)
            is_past_the_login = status in (200, 404) or (not operation.is_get and status == 400)
            if is_past_the_login or (before, status) == (401, 403):
                return True
        return not self._refused

    def _status(self, piece: Piece, session: Session) -> int:
        self._runner.namespace["session"] = session
        try:
            self._runner.run(piece)
        except Unusable as refusal:
            return refusal.status
        return 200


def _unlikeliness(operation: Operation) -> tuple[bool, ...]:
    is_own = is_about_own_account(operation)
    return not operation.is_secured, not is_own, "{" in operation.path
