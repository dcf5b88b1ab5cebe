"""The locustfile's text. The same pieces of code are tried first, and then written."""

import keyword
import re
import subprocess
import sys
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from textwrap import indent
from typing import Any

from headroom.errors import CannotRun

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
"""
LOCUST_IMPORTS = """from gevent.lock import Semaphore
from locust import FastHttpUser, task
from locust.exception import RescheduleTask
"""
HELPERS = {
    "unique(": """def unique(length: int = 12) -> str:
    return "".join(random.choices(string.ascii_lowercase, k=length))
""",
    "checked(": '''def checked(reply: Any) -> Any:
    """A failure has been counted already, and ends the task."""
    if not 200 <= reply.status_code < 300:
        raise RescheduleTask(f"the reply has status {reply.status_code}")
    return reply
''',
    "created(": '''def created(reply: Any, status: int) -> Any:
    """With another status, the id may be that of a job, or of an item that was there before."""
    if reply.status_code != status:
        raise RescheduleTask(f"expected {status}, not {reply.status_code}")
    return reply
''',
}
SEEDS = 20


@dataclass(eq=False)
class Piece:
    """Some lines of a method, and the lists of ids that they draw on."""

    lines: list[str] = field(default_factory=list)
    needs: list["Ids"] = field(default_factory=list)


@dataclass(eq=False)
class Ids:
    """A list of real ids, each with those of what it is nested in."""

    noun: str
    shape: str  # of the collection
    variables: list[str]
    fragments: list[str]  # what stands for each parameter of an item's path, in an f-string
    filling: Piece
    maker: Piece | None = None  # if the scenario makes them itself
    key: str = ""
    is_proven: bool = False  # that each is the id of what `maker` made

    @property
    def name(self) -> str:
        return f"{self.noun}_ids"


@dataclass
class Task:
    name: str
    weight: int
    piece: Piece


@cache
def helpers() -> dict[str, Any]:
    namespace: dict[str, Any] = {"RescheduleTask": ValueError}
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


def method(name: str, lines: list[str], returns: str = "None") -> str:
    return f"def {name}(self) -> {returns}:\n{block(lines)}\n"


def block(lines: Iterable[str]) -> str:
    return indent("\n".join(lines), "    ")


def render(tasks: list[Task], writes: bool) -> str:
    lists, top, methods = needed(task.piece for task in tasks), [], []
    if lists:
        top = [f"SEEDS = {SEEDS}\n", *(f"{ids.name}: list[Any] = []" for ids in lists)]
        top.append("seeding = Semaphore()")
        lines = ['"""Neither paced nor measured. The first user gets the ids for all."""']
        lines.append("with seeding:")
        for ids in lists:
            empty = f"raise RuntimeError({f'{ids.shape} lists nothing; add some data'!r})"
            check = [] if ids.maker else [f"if not {ids.name}:", block([empty])]
            lines.append(block([f"if not {ids.name}:", block([*ids.filling.lines, *check])]))
        methods.append(method("on_start", lines))
    methods += [method(f"new_{ids.noun}", ids.maker.lines, "Any") for ids in lists if ids.maker]
    methods += [f"@task({task.weight})\n{method(task.name, task.piece.lines)}" for task in tasks]
    body = block(methods)
    used = [code for call, code in HELPERS.items() if call in body]
    head = HEAD.format(WRITES if writes else "") + IMPORTS + LOCUST_IMPORTS
    return "\n".join([head, *top, *used, "class Visitor(FastHttpUser):", body])


def write(code: str, path: Path) -> None:
    """Tidied by ruff, with the settings of the project that it is written into."""
    for command in (["check", "--fix-only", "--select=I,F401,F541", "--no-show-fixes"], ["format"]):
        ruff = [sys.executable, "-m", "ruff", *command, "--no-cache", f"--stdin-filename={path}"]
        done = subprocess.run(ruff, input=code, capture_output=True, encoding="utf-8")
        if done.returncode:
            raise CannotRun(f"ruff cannot format {path}: {done.stderr}")
        code = done.stdout
    try:
        with path.open("x", encoding="utf-8") as file:
            file.write(code)
    except OSError as error:
        raise CannotRun(f"cannot write {path}: {error.strerror}") from None
