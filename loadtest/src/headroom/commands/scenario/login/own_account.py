"""Writes that act on the sender's account. They go only to accounts that the scenario made."""

import re
from collections.abc import Iterator

from headroom.commands.scenario.api import effects, replies
from headroom.commands.scenario.api.client import Unusable
from headroom.commands.scenario.api.description import PARAMETER, Operation
from headroom.commands.scenario.api.effects import Effect, effect
from headroom.commands.scenario.api.replies import PASSWORD, noun_of, plain
from headroom.commands.scenario.code.calls import ItemChoice, fields_of
from headroom.commands.scenario.code.runner import TaskRunner
from headroom.commands.scenario.code.script import Piece
from headroom.commands.scenario.login.ways import account_fields

NEW_ACCOUNT = ["session = Session(self.client, Account.invented())", "sign_up(session)"]
_NEW = re.compile(r"(?i)new|confirm|repeat|again|2$")
_OLD = re.compile(r"(?i)current|old")


def spare(runner: TaskRunner) -> str:
    return "self.api" if runner.has_own_accounts else "self.spare"


def new_session(runner: TaskRunner) -> str:
    """The line that makes `session`, ready for a login that ends no session of the pool."""
    assert runner.login
    if not runner.login.is_exclusive:
        return "session = Session(self.client, self.api.account)"
    if not runner.login.can_sign_up:
        raise Unusable("not sent, as each login ends the account's other sessions")
    return "session = Session(self.client, self.spare.account)"


def acts_on_it(operation: Operation, runner: TaskRunner) -> bool:
    does = effect(operation)
    adds = effects.adds_to_collection(operation) or runner.api.has_items(operation.shape)
    is_a_change = does > Effect.ADDS or (does == Effect.ADDS and not adds)
    return effects.is_about_own_account(operation) and is_a_change


def names_it(operation: Operation) -> bool:
    """As PATCH /users/{id} does, which an account may often send only about itself."""
    is_a_user = operation.shape.count("{") == 1 and noun_of(operation.shape) == "user"
    return is_a_user and operation.shape.endswith("}") and effect(operation) > Effect.ADDS


def refresh_fields(operation: Operation) -> dict[str, str]:
    names = (name for name in fields_of(operation) if plain(name) in ("refresh", "refreshtoken"))
    return dict.fromkeys(names, "session.refresh_token")


def refreshing(operation: Operation, runner: TaskRunner) -> ItemChoice:
    """A refresh token may work only once, so each comes from a login of its own."""
    lines = [new_session(runner), "log_in(session)"]
    return ItemChoice(Piece(lines), sender="session", known=refresh_fields(operation))


def choices(
    operation: Operation, runner: TaskRunner, reads: list[Operation]
) -> Iterator[ItemChoice]:
    """`reads` are those that show an account to itself."""
    if not (runner.login and runner.login.can_sign_up):
        raise Unusable("not sent, as it would change an account that was not made here")
    passwords = [name for name in fields_of(operation) if PASSWORD.search(name)]
    has_new = any(map(_NEW.search, passwords))
    sets_password = has_new or "password" in operation.path.lower()
    words = effects.words_in(operation.path)
    is_gentle = effect(operation) < Effect.DELETES and "deactivate" not in words
    if is_gentle and not sets_password:
        sender = spare(runner)
        known = account_fields(operation, f"{sender}.account")
        yield _with_id(operation, ItemChoice(sender=sender, known=known), runner, reads)
    known = account_fields(operation, "session.account") | refresh_fields(operation)
    for name in passwords if sets_password else ():
        if _NEW.search(name) or not (_OLD.search(name) or "new" in "".join(passwords).lower()):
            del known[name]  # so it is given a new one
    choosing = Piece([*NEW_ACCOUNT, "log_in(session)"])
    yield _with_id(operation, ItemChoice(choosing, sender="session", known=known), runner, reads)


def _with_id(
    operation: Operation, choice: ItemChoice, runner: TaskRunner, reads: list[Operation]
) -> ItemChoice:
    for parameter in PARAMETER.findall(operation.path):
        for read in reads:
            asking = f"checked({choice.sender}.get({read.path!r})).json()"
            shown = runner.run(Piece([f"return checked(self.api.get({read.path!r})).json()"]))
            if found := replies.created_id(shown, parameter, "user"):
                choice.choosing.lines.append(f"user_id = {asking}{found[0]}")
                choice.fragments.append("{user_id}")
                break
        else:
            raise Unusable("no call gives an account its own id")
    return choice
