"""Gather the inputs, write the locustfile, and say what it does and does not cover."""

import gzip
import os
import shlex
import subprocess
import sys
import tempfile
import zlib
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any
from urllib.parse import urlsplit

import click
from urllib3.exceptions import HTTPError

from headroom.commands.scenario import script
from headroom.commands.scenario.api import description
from headroom.commands.scenario.api.client import Client, Unusable
from headroom.commands.scenario.api.description import Operation
from headroom.commands.scenario.api.traffic import Traffic
from headroom.commands.scenario.calls import TaskRunner
from headroom.commands.scenario.tasks import Tasks
from headroom.errors import CannotRun
from headroom.options import config
from headroom.options.settings import Settings


def write_scenario(
    settings: Settings, openapi: str | None, log: str | None, writes: bool, output: Path | None
) -> None:
    client, toml = Client(settings), config.discover()
    in_use = config.load({}, toml).locustfile if toml else None
    output = _free_place(output, in_use, toml)
    if not (operations := _operations(client, openapi)):
        raise CannotRun("the description lists no operation; name another with --openapi")
    traffic = _traffic(client, log, operations) if log else None

    seen = [each for each in operations if not traffic or traffic.counts[each]]
    wanted = [each for each in seen if writes or each.is_get]
    tasks = Tasks(operations, writes, TaskRunner(client))
    for operation in wanted:
        tasks.attempt(operation)

    def say(line: str) -> None:
        click.echo(client.redact(line, limit=300))

    if tasks.working:
        weighted = tasks.weighted(traffic.counts if traffic else None)
        script.write(script.render(weighted, writes), output)
        say(f"Wrote {output}, with {len(tasks.working)} of the API's {len(operations)} operations:")
    for operation in tasks.working:
        share = f"{traffic.counts[operation] / traffic.total:6.1%}  " if traffic else ""
        say(f"  {share}{operation}")
    if tasks.failed:
        say("Left out, as they could not be made to work:")
    for operation, reason in tasks.failed.items():
        say(f"  {operation}: {reason}")
    if len(seen) > len(wanted):
        say(f"Left out, as they need --writes: {len(seen) - len(wanted)}")
    if len(operations) > len(seen):
        say(f"Left out, as they are not in the traffic: {len(operations) - len(seen)}")
    if not tasks.working:
        raise CannotRun("no operation could be made a task, so no file was written")
    for line in _coverage(traffic, tasks):
        say(line)
    is_default = in_use and in_use.resolve() == output.resolve()
    flags = "" if is_default else f" -f {shlex.quote(str(output))}"
    flags += " -H ..." if settings.header else ""
    command = f"headroom find {client.url}{flags}"
    if "HEADROOM_DESCRIBE" in os.environ:
        command = f'make find ARGS="{flags.strip()}"' if flags else "make find"
    say(f"Next: read it, and run `{command}`.")


def _free_place(given: Path | None, in_use: Path | None, toml: Path | None) -> Path:
    """Before anything is sent."""
    usual = [in_use or Path("locustfile.py"), (toml.parent if toml else Path()) / "scenario.py"]
    for path in [given] if given else usual:
        if not os.access(path.parent, os.W_OK):
            raise CannotRun(f"cannot write {path}: its folder is missing, or is read-only")
        if not os.path.lexists(path):
            return path
    raise CannotRun(f"{path} exists, and is never overwritten; move it, or name another with -o")


@contextmanager
def _opened(client: Client, place: str) -> Iterator[IO[bytes]]:
    opener: Any = gzip.open if place.endswith(".gz") else open
    try:
        if place == "-":
            yield sys.stdin.buffer
        elif "://" in place:
            with client.open(config.parse("url", place, "the address")) as stream:
                yield opener(stream) if place.endswith(".gz") else stream
        else:
            with opener(Path(place).expanduser(), "rb") as stream:
                yield stream
    except (OSError, EOFError, HTTPError, zlib.error) as error:
        reason = getattr(error, "strerror", None) or error
        raise CannotRun(client.redact(f"cannot read {place}: {reason}")) from None


def _operations(client: Client, given: str | None) -> list[Operation]:
    def read(place: str) -> list[Operation]:
        with _opened(client, place) as stream:
            file = None if "://" in place else Path(place)
            return description.read(stream, client.redact(place), file, urlsplit(client.url).path)

    try:
        return read(given or f"{client.url}/openapi.json")
    except (Unusable, CannotRun) as error:
        # `make scenario` names a command that reads the app's own routes.
        command = os.environ.get("HEADROOM_DESCRIBE")
        if given or not command:
            hint = "; name the description with --openapi" if isinstance(error, Unusable) else ""
            raise CannotRun(f"{error}{hint}") from None
    with tempfile.NamedTemporaryFile() as file:
        if subprocess.run([*shlex.split(command), file.name], stdout=sys.stderr).returncode:
            raise CannotRun("it has no /openapi.json, and its routes cannot be read; see above")
        if operations := read(file.name):
            return operations
    raise CannotRun(
        "it has no /openapi.json, and no Flask, FastAPI or Django route was found; name a "
        "description with --openapi, or write a locustfile, starting from loadtest/example.py"
    )


def _traffic(client: Client, place: str, operations: list[Operation]) -> Traffic:
    traffic = Traffic(operations, urlsplit(client.url).path)
    try:
        with _opened(client, place) as stream:
            traffic.read(stream)
    except Unusable as error:
        raise CannotRun(f"--traffic: {error}") from None
    if not traffic.total:
        raise CannotRun(
            f"{client.redact(place)} shows no request; --traffic takes the service's /metrics, "
            "its JSON access log, or nginx's combined format, in UTF-8"
        )
    if not traffic.counts:
        commonest = client.redact(traffic.others.most_common(1)[0][0])
        raise CannotRun(f"--traffic: none of it is for this API; the commonest is {commonest}")
    return traffic


def _coverage(traffic: Traffic | None, tasks: Tasks) -> Iterator[str]:
    if not traffic:
        yield "The weights are a guess, and a capacity holds only for its mix: pass --traffic."
        return
    covered = sum(traffic.counts[each] for each in tasks.working)
    share = covered * 1000 // traffic.total / 10  # rounded down, so that 100% means all
    yield f"It covers {share:g}% of the traffic ({covered:,} of {traffic.total:,} requests)."
    lacking = {str(each): n for each, n in traffic.counts.items() if each not in tasks.working}
    for name, count in (traffic.others + Counter(lacking)).most_common(5):
        yield f"  not covered: {count / traffic.total:6.1%}  {name}"
