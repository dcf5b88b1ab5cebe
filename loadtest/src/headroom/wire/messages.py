"""What the command and its Locust processes say to each other, one JSON line at a time."""

import hashlib
from pathlib import Path

import msgspec
from msgspec import Struct

from headroom.result import Check
from headroom.wire.tally import Tally

# Seconds. A run waits for a journey this long at the most: once to learn it, and once to ramp up.
LONGEST_JOURNEY = 120.0


class Boot(Struct, tag=True):
    """The first line that a process reads. A "local" one is master and worker in one."""

    role: str
    locustfile: str | None
    url: str | None
    master: tuple[str, int]
    arguments: list[str]


class Tags(Struct):
    """Which tasks to run, and where that was said."""

    source: str
    wanted: list[str]
    excluded: list[str]
    is_typed: bool = False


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
    # Another rate, and the time until which it is sent first.
    lead_in: tuple[float, float] | None
    expect: str | None
    tags: list[Tags]
    arguments: list[str]
    routes_with_limits: list[str]
    reject: str | None = None
    max_gap: float | None = None
    # Whether to bring the locustfile's journeys to their steady mix before the run.
    ramps: bool = False
    # For a series of turns: the users wait for the next run, which goes on with them.
    keeps_users: bool = False

    def stretches(self) -> list[tuple[float, float, float]]:
        """Each is a rate, its start and its end."""
        first, until = self.lead_in or (self.rate, 0.0)
        return [(first, -self.warmup, 0), (first, 0, until), (self.rate, until, self.duration)]


class Go(Struct, tag=True):
    pass


class Finish(Struct, tag=True):
    at: float


class Stop(Struct, tag=True):
    pass


class End(Struct, tag=True):
    """There will be no more runs, so Locust's last events are due."""


class Listening(Struct, tag=True):
    port: int


class Hello(Struct, tag=True):
    worker: str
    fingerprint: str


class Spawned(Struct, tag=True):
    worker: str


class Ramping(Struct, tag=True):
    """A worker is not ready yet, as its journeys take a while to reach their steady mix."""

    seconds: float | None  # None while it is learning how long they are


class Ready(Struct, tag=True):
    worker: str
    url: str


class Report(Struct, tag=True):
    worker: str
    tally: Tally
    final: bool


class Halted(Struct, tag=True):
    """The locustfile has asked to stop."""

    message: str


class Ended(Struct, tag=True):
    """What the locustfile held against the test, in one process."""

    worker: str
    checks: list[Check]
    is_last: bool


class Failed(Struct, tag=True):
    message: str


class Bundle(Struct, tag=True):
    """The first line that a pod reads: the user's files, and which headroom sent them."""

    files: dict[str, bytes]
    edition: str
    password: str = ""  # for the locustfile's environment


class Heartbeat(Struct, tag=True):
    """Tells a pod that the command is alive. The pod answers its bundle with one."""


Order = Boot | Job | Go | Finish | Stop | End | Bundle
Reply = Listening | Hello | Spawned | Ramping | Ready | Report | Halted | Ended | Failed | Heartbeat
Message = Order | Reply
_DECODER: msgspec.json.Decoder[Message] = msgspec.json.Decoder(Message)


def fingerprint(locustfile: str | None) -> str:
    """Shows whether two hosts would send the same traffic, and count it alike."""
    traffic = Path(locustfile).read_bytes() if locustfile else b""
    return hashlib.sha256(edition().encode() + traffic).hexdigest()


def edition() -> str:
    """Shows whether another headroom would understand this one, and count as it does."""
    package = Path(__file__).parents[1]
    shared = ("pod.py", "result.py", "wire/*.py", "helpers/*.py", "engine/**/*.py")
    sources = (path.read_text() for pattern in shared for path in sorted(package.glob(pattern)))
    return hashlib.sha256("".join(sources).encode()).hexdigest()


def encode(message: Message) -> bytes:
    return msgspec.json.encode(message) + b"\n"


def decode(line: bytes) -> Message:
    return _DECODER.decode(line)
