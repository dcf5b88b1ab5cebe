"""`serve`'s side of /profile: pass the workers' lines on, for as long as the client listens."""

import json
import secrets
import socket
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from threading import Semaphore
from time import monotonic
from typing import Any
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

MOST_CLIENTS = 4
STATUS_EVERY = 0.5


class Profiles:
    def __init__(self, app: WSGIApplication, askers: Path, status: Callable[[], Any]) -> None:
        """Around the metrics' app. `status` gives `serve`'s own line."""
        self.app, self.askers, self.status = app, askers, status
        askers.mkdir()
        self.slots = Semaphore(MOST_CLIENTS)

    def __call__(self, environ: WSGIEnvironment, respond: StartResponse) -> Iterable[bytes]:
        if environ["PATH_INFO"] != "/profile":
            return self.app(environ, respond)
        return self._answer(respond)

    def _answer(self, respond: StartResponse) -> Iterator[bytes]:
        if not self.slots.acquire(blocking=False):
            respond("429 Too Many Requests", [("Content-Type", "text/plain")])
            yield f"{MOST_CLIENTS} clients are reading /profile already\n".encode()
            return
        path = self.askers / secrets.token_hex(4)
        try:
            with socket.socket(socket.AF_UNIX) as listener:
                listener.bind(str(path))
                listener.listen(1024)
                listener.settimeout(STATUS_EVERY)
                respond("200 OK", [("Content-Type", "application/x-ndjson")])
                yield from self._lines(listener)
        finally:
            path.unlink(missing_ok=True)
            self.slots.release()

    def _lines(self, listener: socket.socket) -> Iterator[bytes]:
        while True:
            yield json.dumps(self.status()).encode() + b"\n"
            until = monotonic() + STATUS_EVERY
            while monotonic() < until:
                with suppress(TimeoutError), listener.accept()[0] as worker:
                    worker.settimeout(STATUS_EVERY)
                    line = b"".join(iter(lambda: worker.recv(2**16), b""))
                    if line.endswith(b"\n"):
                        yield line
