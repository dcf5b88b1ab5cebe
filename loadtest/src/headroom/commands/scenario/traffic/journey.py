"""Makes one task of a recording, from those of its requests that work and are safe to send."""

import re
from collections import Counter
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

from headroom.commands.scenario.api import effects
from headroom.commands.scenario.api.client import REFUSED, Unusable
from headroom.commands.scenario.api.description import MALFORMED, Operation
from headroom.commands.scenario.api.effects import NOT_OURS, Effect, effect
from headroom.commands.scenario.api.replies import TOKEN_PREFIXES, created_id, noun_of, token_in
from headroom.commands.scenario.code.runner import TaskRunner
from headroom.commands.scenario.code.script import Piece
from headroom.commands.scenario.traffic.har import Recording, Step
from headroom.commands.scenario.traffic.replay import may_write
from headroom.commands.scenario.traffic.steps import Context, StepWriter, is_login, is_sign_up
from headroom.helpers.sessions import Account

NEEDS_WRITES = "not sent without --writes"
_MOST_ROUNDS = 6


@dataclass
class Journey:
    name: str
    piece: Piece
    sends: Counter[str]
    typed: dict[str, Any]
    failed: list[tuple[str, Unusable]]

    @property
    def uses_the_pool(self) -> bool:
        return any("self.api" in line for line in self.piece.lines)


class JourneyMaker:
    def __init__(
        self, runner: TaskRunner, recording: Recording, given: Account | None, writes: bool
    ) -> None:
        self._runner, self._recording, self._writes = runner, recording, writes
        steps = recording.steps
        self._signs_up = writes and any(map(is_sign_up, steps))
        self._account = ""
        if self._signs_up:
            self._account = "Account.invented()"
        elif given:
            self._account = f"Account.given({given.name!r})"
        elif runner.login:
            self._account = "self.api.account"
        self._logs_in = self._signs_up or bool(self._account and any(map(is_login, steps)))
        # Chrome leaves this header out of a recording, unless it is told otherwise.
        self._lacks_tokens = not any("Authorization" in each.headers for each in steps)
        self._dropped: dict[Step, Unusable] = {}

    def journey(self) -> Journey:
        """A step that works at first may fail the next time. Then it is left out."""
        prefix = self._token_prefix()
        for _ in range(_MOST_ROUNDS):
            journey = self._build(prefix)
            if self._works_again(journey):
                return journey
        failed = [(journey.name, Unusable("too many of its steps work only once"))]
        return Journey(journey.name, Piece(), Counter(), {}, failed)

    def _token_prefix(self) -> str:
        """The one with which the fewest steps are refused."""
        refused = {}
        for prefix in TOKEN_PREFIXES if any(map(self._token_of, self._recording.steps)) else ():
            failed = self._build(prefix).failed
            refused[prefix] = sum(refusal.status in REFUSED for _, refusal in failed)
            if not refused[prefix]:
                break
        return min(refused, key=refused.__getitem__, default="")

    def _token_of(self, step: Step) -> str | None:
        """The way to it, if the recording does not show how it was sent."""
        may_give = self._lacks_tokens and (is_login(step) or is_sign_up(step))
        return token_in(step.reply.json()) if may_give else None

    def _build(self, prefix: str) -> Journey:
        runner, name = self._runner, self._recording.name
        given = set(map(str.lower, runner.client.settings.headers))
        self._context = context = Context(runner.api, given)
        self._lines = [f"typed = values.next({name!r})"]
        if runner.login and not self._logs_in:
            context.sender = "self.api"
        else:
            self._lines.append(f"session = Session(self.client, {self._account})")
        self._scope = runner.namespace | {"values": SimpleNamespace(next=lambda _: context.typed)}
        self._run(start := list(self._lines))
        self._parts: list[tuple[Step | None, list[str]]] = [(None, start)]
        self._made: set[str] = set()  # the replies of POSTs that give a new id each time
        failed = []
        for step in self._recording.steps:
            self._name = f"{step.method} (a path with a token)"
            try:
                self._add(step, prefix)
            except Unusable as refusal:
                failed.append((self._name, refusal))
        return Journey(name, Piece(_tidied(self._lines)), Counter(), context.typed, failed)

    def _add(self, step: Step, prefix: str) -> None:
        try:
            with self._context.attempt():
                lines, variable = self._tried(step, is_fresh=False)
        except Unusable as refusal:
            if step.method in ("GET", "HEAD") or refusal.status in (0, *REFUSED):
                raise
            with self._context.attempt():
                lines, variable = self._tried(step, is_fresh=True)
        if token := self._token_of(step):
            lines.append(
                f'session.headers["Authorization"] = {prefix!r} + {variable}.json(){token}'
            )
            self._run(lines[-1:])
        self._lines += lines
        self._parts.append((step, lines))

    def _tried(self, step: Step, is_fresh: bool) -> tuple[list[str], str]:
        """Its lines, and the variable that holds its reply."""
        writer, carried = StepWriter(step, self._context, is_fresh), self._context.carried
        operation, self._name = writer.operation, str(writer.operation)
        call = writer.call()
        self._refuse_if_unsafe(step, writer)
        lines, noun = call.piece.lines, noun_of(operation.collection)
        expected = f", {step.reply.status_code}" if step.method == "POST" else ""
        words = f"{noun} {'page' if step.reply.is_html else 'reply'}"
        variable = carried.named(f"checked({call.code}{expected})", words, lines, which=step)
        self._try(step, operation, lines, variable, may_fail_again=is_fresh)
        if self._scope[variable].is_stream:
            lines[-1] = call.listening
        else:
            carried.learn(operation, step.reply, variable)
        return lines, variable

    def _try(
        self, step: Step, operation: Operation, lines: list[str], name: str, may_fail_again: bool
    ) -> None:
        """A POST that adds is sent twice, to show that each one makes a new item."""
        self._run(lines)
        is_adding = step.method == "POST" and not effects.may_alter(operation, self._runner.api)
        if is_adding and not (is_login(step) or is_sign_up(step)):
            first = self._scope[name]
            try:
                self._run(lines)
            except Unusable:
                if not may_fail_again:
                    raise
            if _identity(first, operation) != _identity(self._scope[name], operation):
                self._made.add(name)

    def _refuse_if_unsafe(self, step: Step, writer: StepWriter) -> None:
        operation, item = writer.operation, writer.item
        if step in self._dropped:
            raise self._dropped[step]
        if is_login(step):
            if not self._account:
                raise Unusable("not sent, as it needs an account", 401)
            return
        try:
            does = effect(operation)
        except MALFORMED as error:
            raise Unusable(f"its description cannot be used: {error}") from None
        if does == Effect.READS and may_write(operation, step.path, step.query):
            raise Unusable(NOT_OURS)
        if does > Effect.READS and not self._writes:
            raise Unusable(NEEDS_WRITES)
        if not effects.may_alter(operation, self._runner.api) or is_sign_up(step):
            return
        collection = operation.shape.rpartition("/{}")[0]
        is_ours = item and item.is_made and item.variable in self._made
        is_ours = is_ours and item and item.operation.collection == collection
        is_ours = is_ours or (self._signs_up and effects.is_about_own_account(operation))
        if not is_ours or (does == Effect.DELETES and writer.names_others):
            raise Unusable(NOT_OURS)

    def _works_again(self, journey: Journey) -> bool:
        self._runner.client.sent = Counter()
        for step, lines in self._parts:
            try:
                self._run(lines)
            except Unusable as refusal:
                assert step
                self._dropped[step] = Unusable(f"it worked only once: {refusal}", refusal.status)
                return False
        journey.sends = self._runner.client.sent.copy()
        return True

    def _run(self, lines: list[str]) -> None:
        self._runner.call(lambda: exec("\n".join(lines), self._scope))


def _identity(reply: Any, operation: Operation) -> Any:
    found = created_id(reply.json(), "id", noun_of(operation.collection))
    return (
        eval(f"reply{found[0]}", {"reply": reply.json()})
        if found
        else reply.headers.get("Location")
    )


def _tidied(lines: list[str]) -> list[str]:
    """Without the variables that nothing reads."""
    kept: list[str] = []
    for line in reversed(lines):
        name, _, code = line.partition(" = ")
        is_unread = name.isidentifier() and not re.search(rf"\b{name}\b", "\n".join(kept))
        if not is_unread or code.startswith("checked("):
            kept.append(code if is_unread else line)
    return kept[::-1]
