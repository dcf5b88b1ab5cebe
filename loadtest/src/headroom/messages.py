"""What the command and its Locust processes say to each other, one JSON line at a time."""

import hashlib
from pathlib import Path

import msgspec
from msgspec import Struct

from headroom.tally import Tally


class Boot(Struct, tag=True):
    """The first line that a process reads. A "local" one is master and worker in one."""

    role: str
    locustfile: str | None
    url: str | None = None
    master: tuple[str, int] = ("127.0.0.1", 0)


class Job(Struct, tag=True):
    """Asks the workers to get their users ready for one run. They share the rate equally."""

    workers: list[str]
    url: str | None
    headers: dict[str, str]
    insecure: bool
    rate: float
    warmup: float
    duration: float
    timeout: float
    slowest_allowed: float
    arrivals: str
    seed: int


class Go(Struct, tag=True):
    pass


class Stop(Struct, tag=True):
    pass


class Listening(Struct, tag=True):
    port: int


class Hello(Struct, tag=True):
    worker: str
    fingerprint: str


class Ready(Struct, tag=True):
    worker: str
    url: str


class Report(Struct, tag=True):
    worker: str
    tally: Tally
    final: bool


class Failed(Struct, tag=True):
    message: str


Message = Boot | Job | Go | Stop | Listening | Hello | Ready | Report | Failed
_DECODER: msgspec.json.Decoder[Message] = msgspec.json.Decoder(Message)


def fingerprint(locustfile: str | None) -> str:
    """Shows whether two hosts would send the same traffic."""
    return hashlib.sha256(Path(locustfile).read_bytes()).hexdigest() if locustfile else ""


def encode(message: Message) -> bytes:
    return msgspec.json.encode(message) + b"\n"


def decode(line: bytes) -> Message:
    return _DECODER.decode(line)
