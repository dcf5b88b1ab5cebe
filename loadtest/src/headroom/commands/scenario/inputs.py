"""Finds and opens the description, the logs and the recordings."""

import gzip
import io
import os
import shlex
import subprocess
import sys
import tempfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO, Any
from urllib.parse import urlsplit

from urllib3.exceptions import HTTPError

from headroom.commands.scenario.api import description
from headroom.commands.scenario.api.client import NO_SUCH_HOST, Client, Unusable
from headroom.commands.scenario.api.description import Api
from headroom.commands.scenario.api.documents import Unreadable
from headroom.commands.scenario.traffic import har
from headroom.commands.scenario.traffic.har import Recording
from headroom.commands.scenario.traffic.tally import Traffic
from headroom.errors import CannotRun
from headroom.options import config

USUAL_PLACES = (
    *("/api/openapi.json", "/api/v1/openapi.json", "/schema/", "/api/schema/"),
    *("/schema/openapi.json", "/swagger.json", "/openapi.yaml", "/v3/api-docs"),
)


class NoDescription(CannotRun):
    pass


class Inputs:
    """The logs are opened first, so that a wrong name costs no time and sends nothing."""

    def __init__(self, client: Client, places: Sequence[str], cleanup: ExitStack) -> None:
        self._client = client
        self._logs: dict[str, IO[bytes]] = {}
        self._hars: dict[str, IO[bytes]] = {}
        for place in dict.fromkeys(places):
            with self._reading(place, "--traffic: "):
                stream = cleanup.enter_context(self._open(place))
                is_har = har.is_har(stream.peek(200)) or place.endswith(".har")
            (self._hars if is_har else self._logs)[place] = stream

    def api(self, given: str | None) -> Api:
        try:
            api = self._named(given) if given else self._discovered()
        except NoDescription:
            if self._logs or not self._hars:
                raise
            return Api(())
        if not api.operations:
            raise CannotRun("the description lists no operation; name another with --openapi")
        return api

    def recordings(self, api: Api) -> list[Recording]:
        found, names = [], set[str]()
        for place, stream in self._hars.items():
            name = Path(urlsplit(place).path if "://" in place else place).name
            names.add(name := f"{name} ({len(names) + 1})" if name in names else name)
            with self._reading(place):
                found.append(har.read(stream, name, api, self._client.url))
            if not found[-1].steps:
                raise CannotRun(
                    f"{name} has no request that a service answered with a page or data"
                )
        return found

    def traffic(self, api: Api) -> Traffic | None:
        """After the login is known, as the description may lack its routes."""
        traffic = Traffic(api, self._client.mount)
        for place, stream in self._logs.items():
            with self._reading(place):
                has_requests = traffic.read(stream)
            if not has_requests:
                raise CannotRun(
                    f"{self._client.redact(place)} shows no request; --traffic takes an access "
                    "log in UTF-8 with one request a line, the service's /metrics, or a HAR file"
                )
        if self._logs and not traffic.counts:
            others = [f"the commonest is {name}" for name, _ in traffic.others.most_common(1)]
            whys = [f"{why}: {count:,}" for why, count in traffic.left_out.most_common(3)]
            found = self._client.redact("; ".join(others or whys))
            raise CannotRun(f"--traffic: none of it is for this API; {found}")
        return traffic if self._logs else None

    def _named(self, place: str) -> Api:
        is_on_service = place.startswith("/") and not Path(place).exists()
        try:
            return self._description(self._client.url + place if is_on_service else place)
        except Unusable as refusal:
            no_file = f"there is no file {place}, and " if is_on_service else ""
            raise CannotRun(f"--openapi: {no_file}{refusal}") from None

    def _discovered(self) -> Api:
        url = self._client.url
        try:
            return self._description(f"{url}/openapi.json")
        except Unusable as refusal:
            hint = f"; {NO_SUCH_HOST}" if refusal.status == 400 else ""
            problem = f"{refusal}{hint or '; name the description with --openapi'}"
        except Unreadable as error:
            problem = str(error)
        for path in USUAL_PLACES:
            with suppress(Unusable, CannotRun):
                return self._description(url + path)
        # `make scenario` names a command that reads the app's own routes.
        if not (command := os.environ.get("HEADROOM_DESCRIBE")):
            raise NoDescription(problem)
        with tempfile.NamedTemporaryFile() as file:
            if subprocess.run([*shlex.split(command), file.name], stdout=sys.stderr).returncode:
                raise CannotRun("it has no /openapi.json, and its routes cannot be read; see above")
            if (api := self._description(file.name)).operations:
                return api
        raise NoDescription(
            "it has no /openapi.json, and no Flask, FastAPI or Django route was found; name a "
            "description with --openapi, or write a locustfile, starting from loadtest/example.py"
        )

    def _description(self, place: str) -> Api:
        with self._reading(place), self._open(place) as stream:
            file = None if "://" in place else Path(place).expanduser()
            return description.read(stream, self._client.redact(place), file, self._client.mount)

    def _open(self, place: str) -> Any:
        stream: Any = sys.stdin.buffer
        if "://" in place:
            stream = self._client.open(config.parse("url", place, "the address"))
        elif place != "-":
            stream = Path(place).expanduser().open("rb")
        return io.BufferedReader(gzip.GzipFile(fileobj=stream)) if place.endswith(".gz") else stream

    @contextmanager
    def _reading(self, place: str, flag: str = "") -> Iterator[None]:
        try:
            yield
        except (OSError, EOFError, HTTPError, zlib.error) as error:
            reason = getattr(error, "strerror", None) or error
            raise CannotRun(self._client.redact(f"cannot read {place}: {reason}")) from None
        except Unusable as refusal:
            raise CannotRun(f"{flag}{refusal}") if flag else refusal from None
