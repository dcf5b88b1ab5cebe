"""The locustfile's text. The same pieces of code are tried first, and then written."""

import keyword
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cache
from textwrap import indent
from typing import Any

from headroom.commands.scenario.api.description import Operation

HEAD = '''"""What to send, from `headroom scenario`. Edit it; capacity.toml sets the rate.{}"""

'''
WRITES = "\n\nIt writes, and leaves data behind: do not aim it at data that matters.\n"
# ruff removes what a scenario does not use.
IMPORTS = """import random
import string
from typing import Any
from urllib.parse import quote, urlencode
from uuid import uuid4
from rstr import xeger
from headroom.helpers.bodies import flat, multipart, upload
from headroom.helpers.ids import numbered, paged, pick
from headroom.helpers.pages import linked_ids, linked_names
from headroom.helpers.samples import Samples
from headroom.helpers.sessions import Account, Pool, Session, new_password
from headroom.helpers.streams import listen
"""
LOCUST_IMPORTS = """from gevent.lock import Semaphore
from locust import FastHttpUser, task
from locust.exception import RescheduleTask
"""
HELPERS = {
    "unique(": """def unique(length: int = 12) -> str:
    return "".join(random.choices(string.ascii_lowercase, k=length))
""",
    "checked(": '''def checked(reply: Any, status: int = 0) -> Any:
    """Ends the task at a failure. So does another status than is named: its id may be a job's."""
    if not 200 <= reply.status_code < 400 or status not in (0, reply.status_code):
        raise RescheduleTask(f"the reply has status {reply.status_code}")
    return reply
''',
}
SEEDS, SEEDS_OF_AN_ACCOUNT, UPLOAD_BYTES = 20, 3, 100_000
# For getting the ids of one list, and of all.
SECONDS, ALL_SECONDS = 4, 24


@dataclass(eq=False)
class Piece:
    """Some lines of a method, and the lists of ids that they draw on."""

    lines: list[str] = field(default_factory=list)
    needs: list["Ids"] = field(default_factory=list)

    def then(self, *lines: str) -> "Piece":
        return Piece([*self.lines, *lines], list(self.needs))


@dataclass(eq=False)
class Ids:
    """A list of real ids, each with those of what it is nested in."""

    label: str
    shape: str  # of the collection
    variables: list[str]
    fragments: list[str]  # what stands for each parameter of an item's path, in an f-string
    key: str = ""
    is_private: bool = False  # to each account
    filling: Piece = field(default_factory=Piece)
    maker: Piece | None = None  # if the scenario makes them itself
    is_proven: bool = False  # that each is the id of what `maker` made
    has_fallback: bool = False  # for when the service lists nothing
    is_unique: bool = False  # even among other collections

    @property
    def name(self) -> str:
        return f"self.api.ids[{self.label!r}]" if self.is_private else f"{self.label}_ids"

    @property
    def making(self) -> str:
        return f"new_{self.label.removeprefix('own_')}"


@dataclass
class Login:
    """How the locustfile logs in. Its pool is `sessions`, and a user's way to that `self.api`."""

    definitions: dict[str, str]  # by the name that each defines
    size: int
    has_own_accounts: bool
    logging_in: Operation | None = None
    signing_up: Operation | None = None
    is_exclusive: bool = False  # a login ends the account's other sessions

    @property
    def can_sign_up(self) -> bool:
        return "sign_up" in self.definitions


@dataclass
class Task:
    name: str
    weight: int
    piece: Piece


@cache
def helpers() -> dict[str, Any]:
    namespace: dict[str, Any] = {"RescheduleTask": ValueError, "UPLOAD_BYTES": UPLOAD_BYTES}
    exec("\n".join([IMPORTS, *HELPERS.values()]), namespace)
    return namespace


def identifier(text: str, taken: set[str]) -> str:
    words = re.findall("[a-z0-9]+", re.sub("(?<=[a-z])(?=[A-Z])", "_", text).lower())
    base = name = re.sub(r"^(?=\d|$)", "n", "_".join(words)[:48].rstrip("_"))
    for number in range(2, len(taken) + 4):
        if name not in taken and not keyword.iskeyword(name):
            break
        name = f"{base}_{number}"
    taken.add(name)
    return name


def needed(pieces: Iterable[Piece]) -> list[Ids]:
    """Each after those that it needs."""
    found: list[Ids] = []
    for ids in (ids for piece in pieces for ids in piece.needs):
        found += [*needed(filter(None, (ids.filling, ids.maker))), ids]
    return list(dict.fromkeys(found))


def drawn_from(pieces: list[Piece]) -> list[Ids]:
    """Without the lists that are needed only for their makers."""
    every = needed(pieces)
    pieces = [*pieces, *(ids.maker or ids.filling for ids in every)]
    text = "\n".join(line for piece in pieces for line in piece.lines)
    named = set(re.findall(r"self\.api\.ids\['\w+'\]|\w+_ids", text))
    return [ids for ids in every if ids.name in named]


def method(name: str, lines: list[str], returns: str = "None") -> str:
    return f"def {name}(self) -> {returns}:\n{block(lines)}\n"


def step(name: str, lines: list[str]) -> str:
    return f"def {name}(session: Session) -> None:\n{block(lines)}\n"


def block(lines: Iterable[str]) -> str:
    return indent("\n".join(lines), "    ")


def render(tasks: list[Task], login: Login | None, notes: list[str], writes: bool) -> str:
    """`notes` are the lines that stand first."""
    pieces = [task.piece for task in tasks]
    lists = drawn_from(pieces)
    methods = [method("get_ids", _filling(lists))] if lists else []
    methods += [method(ids.making, ids.maker.lines, "Any") for ids in needed(pieces) if ids.maker]
    methods += [f"@task({task.weight})\n{method(task.name, task.piece.lines)}" for task in tasks]
    if starting := _starting(lists, "".join(methods)):
        methods.insert(0, method("on_start", starting))
    body, definitions = block(methods), list[str]()
    for name, code in reversed(login.definitions.items() if login else {}.items()):
        if re.search(rf"\b{name}\b", "".join([body, *definitions])):
            definitions.insert(0, code)
    imports = [code for code in definitions if code.startswith("from ")]
    definitions = [code for code in definitions if code not in imports]
    text = "".join([body, *definitions])
    top = [line for name, line in _constants(lists, login).items() if name in text]
    top += ["", *(f"{ids.name}: list[Any] = []" for ids in lists if not ids.is_private)]
    top += ["starting = Semaphore()"] if lists else []
    used = [code for call, code in HELPERS.items() if call in text]
    head = HEAD.format(WRITES if writes else "") + IMPORTS + LOCUST_IMPORTS
    parts = [head, *imports, *notes, *top, *used, *definitions]
    return "\n".join([*parts, "class Visitor(FastHttpUser):", body])


def _constants(lists: list[Ids], login: Login | None) -> dict[str, str]:
    accounts = login.size if login and login.has_own_accounts else 1
    slow = [ids for ids in lists if "SECONDS" in "".join(ids.filling.lines)]
    count = sum(accounts if ids.is_private else 1 for ids in slow)
    seconds = round(min(SECONDS, ALL_SECONDS / max(count, 1)), 2)
    seeds = SEEDS if accounts == 1 else SEEDS_OF_AN_ACCOUNT
    return {
        "SEEDS": f"SEEDS = {seeds}  # how many of each thing an account makes at the start",
        "SECONDS": f"SECONDS = {seconds}  # for getting the ids of one list",
        "UPLOAD_BYTES": f"UPLOAD_BYTES = {UPLOAD_BYTES:_}",
    }


def _starting(lists: list[Ids], methods: str) -> list[str]:
    lines = ["self.api = sessions.take(self.client)"] if "self.api" in methods else []
    if any(ids.is_private for ids in lists):
        each = ["for session in sessions.all(self.client):", "    self.api = session"]
        lines[:0] = ["with starting:", block([*each, "    self.get_ids()"])]
    elif lists:
        lines += ["with starting:", "    self.get_ids()"]
    lines += ["self.spare = spares.take(self.client)"] if "self.spare" in methods else []
    return lines and ['"""Neither paced nor measured. The first user does it for all."""', *lines]


def _filling(lists: list[Ids]) -> list[str]:
    lines = []
    for ids in lists:
        empty = f"raise RuntimeError({f'{ids.shape} lists nothing; add some data'!r})"
        check = [] if ids.maker or ids.has_fallback else [f"if not {ids.name}:", block([empty])]
        lines += [f"if not {ids.name}:", block([*ids.filling.lines, *check])]
    return lines
