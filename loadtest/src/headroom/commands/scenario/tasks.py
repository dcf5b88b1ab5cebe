"""Make a task of each operation, and try it."""

import re
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any
from urllib.parse import urlsplit

from headroom.commands.scenario.api import effects
from headroom.commands.scenario.api.client import HOPELESS, Unusable
from headroom.commands.scenario.api.description import MALFORMED, Operation
from headroom.commands.scenario.api.effects import NOT_OURS, Effect, effect
from headroom.commands.scenario.api.replies import names_item, noun_of, plain, referred_to, singular
from headroom.commands.scenario.code.calls import Call, ItemChoice, calls
from headroom.commands.scenario.code.runner import TaskRunner
from headroom.commands.scenario.code.script import Ids, Piece
from headroom.commands.scenario.ids.finder import USERS, Finder
from headroom.commands.scenario.login import own_account
from headroom.commands.scenario.login.ways import has_password
from headroom.commands.scenario.traffic.replay import Replay

_MOST_LISTS = 5


@dataclass
class Working:
    piece: Piece
    sends: Counter[str]  # its own request, and any that prepare it
    skip: int = 0  # the lists of ids that did not work
    share: float = 1.0  # of the operation's requests in the traffic, that it stands for


class Tasks:
    def __init__(self, runner: TaskRunner, writes: bool) -> None:
        self.writes, self.runner, self.api = writes, runner, runner.api
        self.finder = Finder(runner, writes)
        self.working: dict[Operation, Working] = {}
        self.failed: dict[Operation, Unusable] = {}
        self.samples: dict[str, list[Any]] = {}  # from the traffic, by operation
        self.notes: list[str] = []
        self._redirected: dict[str, Operation] = {}

    def attempt(self, operation: Operation, kept: list[tuple[str, str, str]]) -> None:
        """`kept` are some of its requests in a log."""
        self._keep(operation, partial(self._working, operation))
        failure = self.failed.get(operation)
        if kept and not (failure and failure.status in (0, 401)):
            self._keep(operation, partial(self._replayed, operation, kept))

    def _keep(self, operation: Operation, make: Callable[[], Working | None]) -> None:
        try:
            if working := make():
                self.working[operation] = working
                self.failed.pop(operation, None)
                return
        except Unusable as refusal:
            self.failed[operation] = refusal
        except MALFORMED as error:
            self.failed[operation] = Unusable(f"its description cannot be used: {error}")
        if operation in self.failed:
            self.working.pop(operation, None)

    def _replayed(self, operation: Operation, kept: list[tuple[str, str, str]]) -> Working | None:
        plain_one, replay = self.working.get(operation), Replay(self.runner, self.finder, operation)
        if effect(operation) > Effect.READS:
            return None
        if not (found := replay.of(kept, plain_one.skip if plain_one else None)):
            return None
        self.samples[str(operation)] = found.samples
        shares = [
            f"{n / len(kept):.1%} of its requests {why}" for why, n in replay.left_out.items()
        ]
        self.notes += [f"{operation}: {note}." for note in (*found.notes, *shares)]
        call = found.call
        piece = call.then(call.listening if found.is_stream else call.code)
        return Working(piece, Counter([str(operation)]), share=found.share)

    def _working(self, operation: Operation) -> Working:
        if lines := self._account_lines(operation):
            self.runner.repeat(piece := Piece(lines), 1)
            return Working(piece, self.runner.sends)
        refusals, is_guess = list[Unusable](), True
        try:
            for skip, choice in self._choices(operation):
                is_guess &= "{" in operation.path and not choice.choosing.lines
                for call in calls(
                    operation, choice, partial(self._ids_for, operation), self.runner
                ):
                    try:
                        return Working(self.tried(operation, call), self.runner.sends, skip)
                    except Unusable as refusal:
                        refusals.append(refusal)
                        if refusal.status in HOPELESS:
                            break
                # Another item may be allowed where this one was not.
                if refusals[-1].status in HOPELESS and refusals[-1].status != 403:
                    break
        except Unusable as refusal:
            refusals.append(refusal)
        first = refusals[0]
        if is_guess and first.status not in HOPELESS and operation.takes_any_path:
            raise Unusable("it takes any path, so only --traffic can say which", first.status)
        if is_guess and first.status not in HOPELESS:
            more = "" if self.writes else "; add data, or pass --writes"
            raise Unusable(f"no call gave a real id{more}. {first}", first.status)
        raise first

    def tried(self, operation: Operation, call: Call) -> Piece:
        runner, is_read = self.runner, effect(operation) == Effect.READS
        runner.prepare(piece := call.then(call.code), anew=not is_read)
        # A write may work only once, ids may fit together by chance, and some may be forbidden.
        times = 2 * max(len(piece.needs), 1) if not is_read or len(piece.needs) > 1 else 1
        times = max(times, 3 if runner.login and is_read and piece.needs else 1)
        runner.repeat(piece, times, lambda: call.check(runner.client.last))
        reply = runner.client.last
        if reply.history and operation.method == "GET":
            page = urlsplit(reply.url).path
            if self._redirected.setdefault(page, operation) is not operation:
                raise Unusable(f"it only redirects to {page}, as {self._redirected[page]} does")
        return call.then(call.listening) if reply.is_stream else piece

    def _account_lines(self, operation: Operation) -> list[str]:
        login = self.runner.login
        if login and operation is login.logging_in:
            return [own_account.new_session(self.runner), "log_in(session)"]
        if login and operation is login.signing_up:
            return list(own_account.NEW_ACCOUNT)
        if effects.says_login(operation.path) and has_password(operation):
            why = "the locustfile logs in another way" if login else "it needs an account"
            raise Unusable(f"not sent, as {why}", 0 if login else 401)
        return []

    def _choices(self, operation: Operation) -> Iterator[tuple[int, ItemChoice]]:
        does, runner = effect(operation), self.runner
        if operation.is_get and does > Effect.READS and not self.writes:
            raise Unusable("not sent without --writes, as its name says that it writes")
        if does == Effect.READS:
            return self._for_read(operation)
        if runner.login and own_account.acts_on_it(operation, runner):
            found = own_account.choices(operation, runner, self.finder.own_account)
        elif runner.login and own_account.refresh_fields(operation):
            found = iter([own_account.refreshing(operation, runner)])
        else:
            found = self._for_write(operation)
        return ((0, choice) for choice in found)

    def _for_read(self, operation: Operation) -> Iterator[tuple[int, ItemChoice]]:
        if operation.shape == "/{}" and operation.takes_any_path and not self.api.at("", "GET"):
            yield 0, ItemChoice(fragments=[""])  # the home page, as a content system serves it
        for skip in range(_MOST_LISTS):
            choice = self.finder.choose(operation, skip=skip)
            if skip and not choice.item:
                return
            is_for_strangers = effects.says_login(operation.path) and not operation.is_secured
            if self.runner.login and (is_for_strangers or effects.says_sign_up(operation.path)):
                stranger = self.finder.choose(operation, skip=skip)
                stranger.sender = "Session(self.client)"
                yield skip, stranger
            yield skip, choice

    def _for_write(self, operation: Operation) -> Iterator[ItemChoice]:
        choice = self.finder.choose(operation)
        is_allowed = not effects.may_alter(operation, self.api) or self._is_surely_ours(
            operation, choice
        )
        if is_allowed and (undoing := self._after_its_opposite(operation, choice)):
            yield undoing
        if is_allowed and effect(operation) < Effect.DELETES:
            yield choice
        if is_allowed and choice.item and choice.item.maker:
            yield self.finder.choose(operation, "new")
        if self.runner.login and own_account.names_it(operation):
            yield from own_account.choices(operation, self.runner, self.finder.own_account)
        elif not is_allowed:
            raise Unusable(NOT_OURS)

    def _after_its_opposite(self, operation: Operation, choice: ItemChoice) -> ItemChoice | None:
        """To unfollow, one must follow first."""
        if operation.shape.endswith("}") or not (choice.item and choice.item.maker):
            return None
        shape = re.sub(r"/un-?(\w+)$", r"/\1", operation.shape)
        is_undoing = operation.method == "DELETE" or shape != operation.shape
        for opposite in self.api.at(shape) if is_undoing else ():
            if opposite.method in ("POST", "PUT") and effect(opposite) < Effect.DELETES:
                with suppress(Unusable):
                    new, find = (
                        self.finder.choose(operation, "new"),
                        partial(self._ids_for, opposite),
                    )
                    call = next(calls(opposite, new, find, self.runner))
                    new.choosing = call.then(f"checked({call.code})")
                    return new
        return None

    def _ids_for(self, operation: Operation, field: str) -> Ids | None:
        """Refuses a field that would aim a write at other items than the one in its path."""
        ids, does = self.finder.for_body_of(operation, field), effect(operation)
        if does == Effect.READS or (ids and ids.is_proven and does < Effect.DELETES):
            return ids
        is_own = own_account.acts_on_it(operation, self.runner)
        if (does == Effect.DELETES and (ids or names_item(field))) or (is_own and _is_user(field)):
            raise Unusable(NOT_OURS)
        if (
            does == Effect.ADDS
            and not effects.adds_an_item(operation, self.api)
            and names_item(field)
        ):
            nouns = [plain(singular(part)) for part in re.split("[/:]", operation.path)]
            referred = referred_to(field)
            if not referred or referred[0] in nouns:
                raise Unusable(NOT_OURS)
        return ids

    def _is_surely_ours(self, operation: Operation, choice: ItemChoice) -> bool:
        """An id from another collection could be that of something real in this one."""
        collection = operation.shape.rpartition("/{}")[0]
        if not (choice.item and choice.item.is_proven):
            return False
        if choice.item.shape == collection or choice.item.is_unique:
            return True
        noun = noun_of(choice.item.shape)
        makers = [
            o for shape in self.api.shapes_about(plain(noun)) for o in self.api.at(shape, "POST")
        ]
        is_shallow = "{" not in collection and "{" in choice.item.shape  # as in /reviews/{id}
        return is_shallow and noun_of(collection) == noun and len(makers) == 1


def _is_user(field: str) -> bool:
    return plain(field) in ("id", *(f"{noun}id" for noun in (*USERS, "account")))
