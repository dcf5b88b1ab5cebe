"""Reads /profile from the service's instances, for as long as a command runs."""

import http.client
import threading
import time
import urllib.request
from collections.abc import Iterable, Mapping, Sequence
from typing import IO, Self
from urllib.parse import urlsplit

import msgspec

from headroom.analysis.diagnosis.profile import Profile, ProfileLine, Sample
from headroom.errors import CannotRun
from headroom.options import interrupt
from headroom.result import Note
from headroom.targets.tools import Coprocess
from headroom.wire.urls import basic_credentials, masked_url, without_login

# It runs in a replica, and ends with its input.
_RELAY = """
import os, select, socket
host, _, port = os.environ["METRICS_BIND"].rpartition(":")
server = socket.create_connection((host.strip("[]") or "127.0.0.1", int(port)), 10)
server.sendall(b"GET /profile HTTP/1.0\\r\\n\\r\\n")
while 0 not in select.select([0, server], [], [])[0] and (data := server.recv(65536)):
    print(data.decode(), end="", flush=True)
"""
_TIMEOUT = 15
_LONGEST_LINE = 2**24
# Workers speak twice a second. A run waits this long for their first and last lines.
_PATIENCE = 2
_NOT_OURS = "it serves no /profile, so it is not a service of this template, or an older one"


class _Source:
    def __init__(self) -> None:
        self.status: ProfileLine | None = None
        self.heard: dict[int, float] = {}
        self.problem = "it sent nothing"
        self.has_ended = False


class ProfileReader:
    """With nothing to read, it does nothing. Given addresses, it follows those alone."""

    def __init__(self, urls: Sequence[str]) -> None:
        self._urls = list(dict.fromkeys(map(_profile_url, urls)))
        self._sources: dict[str, _Source] = {}
        self._relays: list[Coprocess] = []
        self._recording: tuple[Profile, float] | None = None
        self.senders: dict[Sample, float] = {}  # of statements, in all the recordings
        self._lock, self._is_closed = threading.Lock(), False

    def __enter__(self) -> Self:
        for url in self._urls:
            self._read(masked_url(url), _open(url))
        return self

    def __exit__(self, *_: object) -> None:
        self._is_closed = True
        for relay in self._relays:
            relay.stdin.close()  # all first, so that they end together
        for relay in self._relays:
            relay.end()

    def follow(self, exec_commands: Mapping[str, list[str]]) -> None:
        """Each is a replica's name, and the command that runs a program in it."""
        for name, command in exec_commands.items():
            if not self._urls and name not in self._sources:
                relay = Coprocess([*command, "python", "-IS", "-c", _RELAY])
                self._relays.append(relay)
                source = self._read(name, relay.stdout)
                source.problem = "that needs permission to exec in it, and METRICS_BIND"

    def _read(self, name: str, stream: IO[bytes] | None) -> _Source:
        source = self._sources[name] = _Source()
        if stream:
            threading.Thread(target=self._take, args=(name, stream), daemon=True).start()
        else:
            source.problem, source.has_ended = _NOT_OURS, True
        return source

    def _take(self, name: str, stream: IO[bytes]) -> None:
        source = self._sources[name]
        try:
            with stream:
                while not self._is_closed and (text := stream.readline(_LONGEST_LINE)):
                    if text.startswith(b"{") and text.endswith(b"\n"):
                        self._add(name, source, msgspec.json.decode(text, type=ProfileLine))
            if source.status:
                source.problem = "it stopped"
        except (OSError, http.client.HTTPException, msgspec.DecodeError) as error:
            source.problem = str(error)
        finally:
            source.has_ended = True

    def _add(self, name: str, source: _Source, line: ProfileLine) -> None:
        now = time.monotonic()
        with self._lock:
            # A line tells of the time before it, and the warm-up's is not wanted.
            if self._recording and source.status and now - line.seconds / 4 > self._recording[1]:
                profile, start = self._recording
                profile.add(name, line, source.status, now - start)
            if line.worker is None:
                source.status = line
            else:
                source.heard[line.worker] = now

    def await_lines(self, since: float = 0) -> None:
        """Until every worker has spoken, or has had the time to."""
        deadline = time.monotonic() + _PATIENCE
        while time.monotonic() < deadline and not interrupt.requested.is_set():
            with self._lock:
                if all(_has_spoken(source, since) for source in self._sources.values()):
                    return
            time.sleep(0.02)

    def record_from(self, start: float, profile: Profile) -> None:
        """`start` is a monotonic time. It takes the place of the recording before."""
        self._recording = profile, start

    def stop_recording(self) -> Iterable[Note]:
        """Gives a warning if none of the instances could be read."""
        self.await_lines(since=time.monotonic())
        with self._lock:
            recording, self._recording = self._recording, None
        self.senders |= recording[0].of("statement") if recording else {}
        if recording and not recording[0].usage:
            for name, source in list(self._sources.items())[-1:]:
                message = f"the server's costs could not be read from {name}: {source.problem}"
                return [Note("no_profile", message)]
        return []


def _has_spoken(source: _Source, since: float) -> bool:
    spoken = sum(at > since for at in source.heard.values())
    return source.has_ended or bool(source.status and spoken >= source.status.workers)


def _profile_url(url: str) -> str:
    parts = urlsplit(url)
    base = parts.path.rstrip("/").removesuffix("/metrics").removesuffix("/profile")
    return parts._replace(path=f"{base}/profile").geturl()


def _open(url: str) -> IO[bytes] | None:
    """None for a server that is not ours."""
    request = urllib.request.Request(without_login(url))
    if credentials := basic_credentials(url):
        request.add_unredirected_header("Authorization", f"Basic {credentials}")
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        reply: http.client.HTTPResponse = opener.open(request, timeout=_TIMEOUT)
    except (OSError, http.client.HTTPException) as error:
        if getattr(error, "code", None) == 404:
            return None
        raise CannotRun(
            f"--metrics: cannot read {masked_url(url)} ({getattr(error, 'reason', error)}); "
            "give the address in the service's METRICS_BIND"
        ) from None
    if reply.headers.get_content_type() == "application/x-ndjson":
        return reply
    reply.close()
    return None
