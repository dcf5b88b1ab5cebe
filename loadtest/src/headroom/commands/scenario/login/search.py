"""Tries each way in, and writes the functions for the first that works."""

import runpy
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from urllib.parse import quote, urljoin, urlsplit

from headroom.commands.scenario.api.client import HOPELESS, Reply, Unusable
from headroom.commands.scenario.api.description import MALFORMED, Operation
from headroom.commands.scenario.api.effects import path_deletes
from headroom.commands.scenario.api.replies import TOKEN_PREFIXES, token_in
from headroom.commands.scenario.code.calls import Call, ItemChoice, calls, fields_of
from headroom.commands.scenario.code.runner import TaskRunner
from headroom.commands.scenario.code.script import Login, Piece, step
from headroom.commands.scenario.login.probes import Probes
from headroom.commands.scenario.login.ways import Way, Ways, account_fields
from headroom.errors import CannotRun
from headroom.helpers.pages import CSRF, csrf_fields
from headroom.helpers.sessions import Account, Session

SESSIONS = 8
_MOST_WAYS = 5  # a wrong password may lock an account


class Search:
    def __init__(self, runner: TaskRunner, given: Account | None, writes: bool, own: Path) -> None:
        self.runner, self._client, self._api = runner, runner.client, runner.api
        self.given, self.writes, self.own_file = given, writes, own
        self._definitions: dict[str, str] = {}
        self.ways = Ways(runner)
        self.way = self.sign_up = ""  # in words
        self.was_refused = False  # a way in was found, and did not take the account

    def log_in(self) -> None:
        """Leaves the runner logged in, if it can be."""
        if not (self.given or self.writes or self.own_file.exists()):
            return
        self._probes = Probes(self.runner, self.writes)
        is_open = not self._probes and (self._client.settings.headers or not self.ways.described())
        if is_open and not self.given and not self.own_file.exists():
            return
        signing_up, invented = self._sign_up() if self.writes else (None, None)
        account = self.given or invented
        logging_in = None
        if not self._use_own_function(account or Account()):
            logging_in = self._find_login(account) if account else None
        if (
            self.given
            and invented
            and "log_in" in self._definitions
            and not self._lets_in(invented)
        ):
            signing_up = None  # as when a new account must confirm its address
            del self._definitions["sign_up"]
        if "log_in" not in self._definitions:
            return
        login = Login(self._definitions, SESSIONS, bool(invented and not self.given))
        login.logging_in, login.signing_up = logging_in, signing_up
        try:
            self._open_pool(login, account or Account())
        except Unusable as refusal:
            self.ways.record(f"{self.way} worked only once: {refusal}")

    def _lets_in(self, account: Account) -> bool:
        with suppress(Unusable):
            self.runner.call(
                lambda: self.runner.namespace["log_in"](Session(self._client, account))
            )
            return True
        return False

    def _open_pool(self, login: Login, account: Account) -> None:
        first, second = (Session(self._client, account) for _ in range(2))
        for session in (first, second):
            self.runner.call(lambda: self.runner.namespace["log_in"](session))  # noqa: B023
        login.is_exclusive = not self._probes.let_in(first)
        if login.is_exclusive and not login.has_own_accounts:
            login.size = 1
        who = f", Account.given({self.given.name!r})" if self.given else ""
        who = ", sign_up=sign_up" if login.has_own_accounts else who
        login.definitions["sessions"] = f"sessions = Pool({login.size}, log_in{who})\n"
        login.definitions["spares"] = "spares = Pool(1, log_in, sign_up=sign_up)\n"
        self.runner.call(lambda: self.runner.log_in(login, account))

    def _define(self, name: str, lines: list[str]) -> None:
        self._definitions[name] = step(name, lines)
        self.runner.define(self._definitions[name])

    def _use_own_function(self, account: Account) -> bool:
        if not self.own_file.exists():
            return False
        try:
            log_in = runpy.run_path(str(self.own_file))["log_in"]
            log_in(session := Session(self._client, account))
        except NotImplementedError:
            return False
        except Exception as error:
            raise CannotRun(f"log_in of {self.own_file} raised {error!r}") from None
        if not self._probes.let_in(session):
            raise CannotRun(f"after log_in of {self.own_file}, it still refuses {self._probes}")
        self.runner.namespace["log_in"], self.way = log_in, str(self.own_file)
        self._definitions["log_in"] = f"from {self.own_file.stem} import log_in"
        return True

    def _calls(self, way: Way, account: Account, known: dict[str, str]) -> Iterator[Call]:
        self.runner.namespace["session"] = Session(self._client, account)
        choice = ItemChoice(sender="session", known=known, sends_all_known=True, page=way.page)
        return calls(way.operation, choice, lambda _: None, self.runner)

    def _send(self, call: Call, account: Account) -> tuple[Session, Reply]:
        self.runner.namespace["session"] = session = Session(self._client, account)
        reply = self.runner.run(call.then(f"return {call.code}"))
        call.check(reply)
        return session, reply

    def _as_operation(self, way: Way) -> Operation:
        """So that it has its share of the mix, even if the description lacks it."""
        if way.page:
            self._api.own(Operation("GET", way.page, {}))
        return self._api.own(way.operation)

    def _sign_up(self) -> tuple[Operation | None, Account | None]:
        for way in islice(self.ways.sign_ups(), _MOST_WAYS):
            known, refusals = account_fields(way.operation, "session.account"), []
            if "name" in fields_of(way.operation) and "session.account.name" not in known.values():
                known["name"] = "session.account.name"
            with suppress(*MALFORMED):
                for call in self._calls(way, Account.invented(), known):
                    try:
                        _, reply = self._send(call, account := Account.invented())
                    except Unusable as refusal:
                        refusals.append(f"to sign up, {way}: {refusal}")
                        if refusal.status in HOPELESS:
                            break
                        continue
                    self._define("sign_up", call.then(_checked(call, reply)).lines)
                    self.sign_up = str(way)
                    return self._as_operation(way), account
            self.ways.record(
                next(iter(refusals), f"to sign up, {way}: its description is unusable")
            )
        return None, None

    def _find_login(self, account: Account) -> Operation | None:
        tried, names = set[str](), ["name", "email"]
        if account is self.given:  # for which the two are the same
            names = ["email" if "@" in account.name else "name"]
        for way in self.ways.logins():
            if (key := str((way, way.operation.body()))) in tried or len(tried) >= _MOST_WAYS:
                continue
            tried.add(key)
            for name in names:
                try:
                    self._define("log_in", self._login_lines(way, account, name))
                except (Unusable, *MALFORMED) as refusal:
                    self.ways.record(f"{way}: {refusal}")
                    continue
                self.way = str(way)
                return self._as_operation(way)
        if any(str(each.get("scheme")).lower() == "basic" for each in self._api.schemes):
            (session := Session(self._client, account)).headers["Authorization"] = account.basic
            if self._probes and self._probes.let_in(session):
                self._define("log_in", ['session.headers["Authorization"] = session.account.basic'])
                self.way = "HTTP's basic authentication"
            else:
                self.was_refused = True
                self.ways.record(f"basic authentication: it still refuses {self._probes}")
        return None

    def _login_lines(self, way: Way, account: Account, name: str) -> list[str]:
        call = next(self._calls(way, account, _login_fields(way.operation, name)))
        try:
            session, reply = self._send(call, account)
        except Unusable as refusal:
            self.was_refused |= refusal.status in (400, 401, 403, 422)
            raise
        if way.page and reply.status_code == 200 and reply.is_html:
            self.was_refused = True
            raise Unusable("its form came back")
        for lines in self._uses(reply, session):
            session.headers.clear()
            self.runner.namespace |= {"reply": reply, "session": session}
            self.runner.run(Piece([*lines, "pass"]))
            if self._probes.let_in(session):
                named = "reply = " if any("reply" in line for line in lines) else ""
                return call.then(named + _checked(call, reply), *lines).lines
        gave = "no token or cookie" if not (session.headers or session.cookies) else "a session"
        raise Unusable(f"it gave {gave}, and the service still refuses {self._probes or 'it'}")

    def _uses(self, reply: Reply, session: Session) -> Iterator[list[str]]:
        """Each way to send what a login gave."""
        token, refresh = token_in(reply.json()), token_in(reply.json(), is_to_refresh=True)
        keeping = [f"session.refresh_token = reply.json(){refresh}"] if refresh else []
        in_headers = (each for each in self._api.schemes if each.get("in") == "header")
        for header in dict.fromkeys([*(str(each["name"]) for each in in_headers), "Authorization"]):
            if header in reply.headers:
                yield [f"session.headers[{header!r}] = reply.headers[{header!r}]"]
            is_usual = header.lower() == "authorization"
            for prefix in () if not token else TOKEN_PREFIXES if is_usual else ("", "Bearer "):
                value = f"{prefix!r} + reply.json(){token}".removeprefix("'' + ")
                yield [f"session.headers[{header!r}] = {value}", *keeping]
        if session.cookies:
            yield self._new_csrf_token(reply, session)

    def _new_csrf_token(self, reply: Reply, session: Session) -> list[str]:
        """A login may end the token of its own form. The page that it leads to has the next."""
        has_cookie = any(CSRF.search(each.name) for each in session.cookies)
        url = urlsplit(urljoin(reply.url, reply.headers.get("Location", "")))
        path = quote(url.path.removeprefix(self._client.mount), safe="/%")
        if self.writes and "Location" in reply.headers and not (has_cookie or path_deletes(path)):
            with suppress(Unusable):
                if csrf_fields(session.get(path)):
                    return [f"session.form(checked(session.get({path!r})))"]
        return []


def _checked(call: Call, reply: Reply) -> str:
    """A form that is refused has status 200 too."""
    return f"checked({call.code}, {reply.status_code})" if call.page else f"checked({call.code})"


def _login_fields(operation: Operation, name: str) -> dict[str, str]:
    known, fields = account_fields(operation, "session.account", name), fields_of(operation)
    identities = [field for field, code in known.items() if not code.endswith(".password")]
    if not identities:
        texts = (field for field, schema in fields.items() if schema.get("type") == "string")
        others = [field for field in texts if field not in known and field != "grant_type"]
        known |= dict.fromkeys(others[:1], f"session.account.{name}")
    elif len(identities) > 1:  # either will do, and a given name may be only one of them
        is_email = name == "email"
        unwanted = [each for each in identities if ("mail" in each.lower()) != is_email]
        known = {field: code for field, code in known.items() if field not in unwanted[:1]}
    return known | ({"grant_type": "'password'"} if "grant_type" in fields else {})
