"""Runs pieces of the locustfile against the service."""

import random
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from types import SimpleNamespace
from typing import Any

from headroom.commands.scenario.api.client import Client, Unusable
from headroom.commands.scenario.api.description import Api
from headroom.commands.scenario.code import script
from headroom.commands.scenario.code.script import Ids, Login, Piece, identifier
from headroom.helpers.sessions import Account, Pool, Session


class TaskRunner:
    def __init__(self, client: Client, api: Api) -> None:
        self.client, self.api = client, api
        self.login: Login | None = None
        self.user = SimpleNamespace(client=client)
        self.sends: Counter[str] = Counter()  # of the last piece that ran
        self._turn = 0
        self._filled: set[Ids] = set()
        self._labels: set[str] = set()
        collections = {each.shape.partition("{")[0] for each in api.operations if "{" in each.path}
        self.namespace: dict[str, Any] = script.helpers() | {
            "self": self.user,
            "random": SimpleNamespace(**vars(random) | {"choice": self._choice}),
            "listen": lambda *_, **__: None,  # the client has read the first event
            "SEEDS": 1,
            "SECONDS": min(script.SECONDS, script.ALL_SECONDS / 2 / max(len(collections), 1)),
        }

    @property
    def sender(self) -> str:
        return "self.api" if self.login else "self.client"

    @property
    def has_own_accounts(self) -> bool:
        return bool(self.login and self.login.has_own_accounts)

    def define(self, code: str) -> None:
        exec(code, self.namespace)

    def log_in(self, login: Login, account: Account | None) -> None:
        """Two accounts are enough to show what one may not see of another."""
        log_in, sign_up = self.namespace["log_in"], self.namespace.get("sign_up")

        def uncounted(session: Session) -> None:
            sent = self.client.sent.copy()
            log_in(session)
            self.client.sent = sent

        pool = Pool(1, uncounted, account)
        if login.has_own_accounts:
            pool = Pool(2, uncounted, sign_up=sign_up)
        elif sign_up:
            self.user.spare = Pool(1, uncounted, sign_up=sign_up).take(self.client)
        self.user.api, *self._others = pool.all(self.client)
        self.login = login

    @contextmanager
    def as_another_account(self) -> Iterator[None]:
        own, self.user.api = self.user.api, self._others[0]
        try:
            yield
        finally:
            self.user.api = own

    def label(self, noun: str) -> str:
        return identifier(noun, self._labels)

    def listed(self, ids: Ids) -> list[Any]:
        if not ids.is_private:
            self.namespace.setdefault(ids.name, [])
        found: list[Any] = eval(ids.name, self.namespace)
        return found

    def prepare(self, piece: Piece, anew: bool = True) -> None:
        """Fill the lists that it needs. What was made is made anew, as a try may have spoilt it."""
        for ids in script.needed([piece]):
            if ids.maker:
                setattr(self.user, ids.making, partial(self.run, ids.maker))
        for ids in script.drawn_from([piece]):
            if not (found := self.listed(ids)) or (anew and ids.maker):
                found.clear()
                self.run(ids.filling)
            if not found:
                raise Unusable(f"{ids.shape} lists nothing", 404)

    def run(self, piece: Piece) -> Any:
        self.define(script.method("tried", piece.lines))
        return self.call(partial(self.namespace["tried"], self.user))

    def call(self, function: Callable[[], Any]) -> Any:
        try:
            return function()
        except (LookupError, TypeError, ValueError, AttributeError) as error:
            cause = type(error).__name__
            raise Unusable(f"a reply was not like the one before it: {cause}", 409) from None

    def repeat(self, piece: Piece, times: int, check: Callable[[], None] = lambda: None) -> None:
        for self._turn in range(times):
            self.client.sent = Counter()
            self.run(piece)
            self.sends = self.client.sent.copy()
            check()

    def _choice(self, options: Sequence[Any]) -> Any:
        """The first, the last and the middle one in turn, as only some may be allowed."""
        return options[(0, -1, len(options) // 2)[self._turn % 3]]
