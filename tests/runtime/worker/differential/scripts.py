"""Seeded requests, each with a script for tests/runtime/apps/scripted.py to follow."""

import json
import random
from dataclasses import asdict, dataclass

ERRORS = "ValueError ConnectionResetError BrokenPipeError TimeoutError SystemExit KeyboardInterrupt"
ERRORS += " GeneratorExit CancelledError Fatal"
PATHS = ["/", "/a%2Fb", "//a/../b", "/caf%C3%A9", "/%FF;x", "/a?b=%26&c", "/?", "/a?b?c", "/a?b#c"]
HEADERS = [["set-cookie", "a=1"], ["X-Accent", "caf\xe9"], ["x-empty", ""], ["connection", "close"]]
BAD_HEADERS = [["x-split", "1\r\nx-forged: 2"], ["x bad", "1"]]


@dataclass
class Script:
    id: str
    next_id: str
    method: str = "POST"  # nginx would hide a spoiled connection from any other
    path: str = "/"
    body_size: int = 4
    leaves: bool = False
    read_at: str | None = "start"
    read_size: int = 2**24
    status: int = 200
    more_headers: tuple = ()
    chunks: tuple = (2,)
    length: int | None = 2
    style: str = "whole"
    pause: float = 0
    fail_at: str | None = None
    error: str | None = None
    linger_at: str | None = None

    def request(self):
        body = random.Random(self.id).randbytes(self.body_size)
        head = f"{self.method} {self.path} HTTP/1.1\r\nHost: shop.test\r\nConnection: close\r\n"
        head += f"X-Request-ID: {self.id}\r\nX-Script: {json.dumps(asdict(self))}\r\n"
        head += f"Content-Length: {len(body)}\r\n" * bool(body)
        return f"{head}\r\n".encode() + body


def sequence(seed, count):
    """It ends with a plain request, and one follows about every other."""
    chance = random.Random(seed)
    for number in range(count):
        script = Script(f"{seed}-{number}", f"{seed}-{number + 1}")
        if number < count - 1 and chance.random() < 0.7:
            vary(script, chance)
        yield script


def vary(script, chance):
    pick = chance.choice
    script.method, script.path = pick(["GET", "HEAD", "POST", "PUT", "DELETE"]), pick(PATHS)
    script.body_size = pick([0, 0, 0, 10, 32_500, 40_000, 100_000, 300_000, 2**21])
    # nginx stops sending a large body once it has a reply.
    script.read_at = pick([None, "start", "start", *["end"] * (script.body_size < 2**16)])
    script.read_size = pick([5, 2**24])
    script.status = pick([200] * 8 + [201, 204, 204, 304, 304, 404, 500, 100, 103])
    script.more_headers = chance.sample(HEADERS, pick([0, 0, 1, 2]))
    has_bad_header = chance.random() < 0.04
    script.more_headers += [pick(BAD_HEADERS)] * has_bad_header
    script.chunks = [pick([0, 1, 7, 7, 5000, 70_000]) for _ in range(pick([0, 1, 1, 1, 2, 3]))]
    size = sum(script.chunks)
    lies = [0, size + 3, max(size - 1, 0), sum(script.chunks[:1])]
    script.length = pick([None, None, size, size, size, pick(lies)])
    script.style = pick(["whole", "whole", "stream", "stream", "late", "write", "file"])
    script.pause = pick([0, 0, 0.002])
    if chance.random() < 0.35:
        stages = ["before start", "after start", "after chunk 0", "after body", "closing"]
        script.fail_at, script.error = pick(stages), pick(ERRORS.split())
    if chance.random() < 0.08:
        script.leaves, script.pause = True, 0.01
    elif chance.random() < 0.5:
        # Only once the client has its whole reply, or it would never send the next request.
        is_whole = script.length == size > 0
        script.linger_at = pick(["closing", "after body"]) if is_whole else None
        if script.length is None:
            script.linger_at = "closing"
    fails_early = script.fail_at not in (None, "closing") or has_bad_header
    if fails_early or (script.style, script.length) == ("write", None):
        script.linger_at = None
