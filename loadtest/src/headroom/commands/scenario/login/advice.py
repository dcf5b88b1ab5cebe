"""What to tell the user about the login, and the function to fill in if none was found."""

from headroom.commands.scenario.login.search import Search
from headroom.errors import CannotRun
from headroom.wire.text import PASSWORD

OWN_FILE = "scenario_login.py"
_TEMPLATE = '''"""How to log in. `headroom scenario` uses this, and so does its locustfile."""

from headroom.helpers.sessions import Session


def log_in(session: Session) -> None:
    # TODO: fill this in. `session` sends as Locust's client does, and keeps cookies.
    # `session.account` has the name from --login and the password from HEADROOM_PASSWORD.
    #
    #   body = {"user": session.account.name, "password": session.account.password}
    #   reply = session.post("/login", json=body)
    #   session.headers["Authorization"] = f"Bearer {reply.json()['token']}"
    raise NotImplementedError
'''


def refuse_wrong_password(search: Search) -> None:
    if search.given and search.was_refused and not search.runner.login:
        tried = next(iter(search.ways.tried))
        raise CannotRun(
            search.runner.client.redact(
                f"the service does not let {search.given.name} in ({tried}); check {PASSWORD}, "
                "and that the account is in the database of this service",
                limit=500,
            )
        )


def after(search: Search, refused: int, works: bool) -> tuple[list[str], bool]:
    """The lines to show, and whether OWN_FILE is to be filled in. It is written if so."""
    if login := search.runner.login:
        who = f"as {search.given.name}" if search.given else "as the function says"
        if login.has_own_accounts:
            who = f"as {login.size} accounts that it signs up with {search.sign_up}"
        lines = [f"It logs in with {search.way}, {who}."]
        if refused:
            lines.append(f"Refused even so: {refused:,}. Give --login an account with more rights.")
        return lines, False
    if not refused:
        return [], False
    lines = [f"Refused for want of a login: {refused:,}"]
    if not (search.given or search.sign_up) and (way := next(search.ways.logins(), None)):
        may_sign_up = not search.writes and next(search.ways.sign_ups(), None)
        signing_up = ", or --writes to sign up" if may_sign_up else ""
        lines += [f"  {each}" for each in search.ways.tried if each.startswith("to sign up")]
        advice = f"To log in with {way}, set {PASSWORD} and pass --login USER{signing_up}."
        return [*lines, advice], False
    lines += ["No way in was found:", *(f"  {each}" for each in search.ways.tried)]
    if not (works or search.given or search.writes):
        return [*lines, "If it takes a key, pass that with -H."], False
    try:
        if not search.own_file.exists():
            search.own_file.write_text(_TEMPLATE, encoding="utf-8")
    except OSError as error:
        raise CannotRun(f"cannot write {search.own_file}: {error.strerror}") from None
    return [*lines, f"Fill in log_in of {search.own_file}, and run this again."], True
