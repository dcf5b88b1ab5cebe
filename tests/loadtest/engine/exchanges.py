"""A locustfile. One user makes a seeded series of requests, and writes down all that it sees."""

import json
import os
from pathlib import Path
from random import Random

import gevent
from locust import FastHttpUser, events, task
from locust.contrib.fasthttp import ResponseContextManager

REPLIES = os.environ["REPLIES"].split()
PLAIN = ["ok"] * 12
TARGETS = [
    "",
    "",
    "",
    "?a=1&b=2",
    "/x/../y",
    "?",
    "/%41%2f",
    "/a b",
    "/é",
    ";p=1",
    "#top",
    "?q=a?b",
]
ARGUMENTS = [
    *[{}] * 6,
    *[{"json": {"name": "Adé", "n": [1]}}] * 3,
    {"json": {}},
    {"json": {"text": "x" * 15_000}},
    {"json": {"text": "x" * 200_000}},
    {"data": "text é"},
    {"data": b"\x00\xff"},
    {"data": "", "headers": {"Content-Type": "text/plain"}},
    {"data": b"<a/>", "headers": {"content-type": "text/xml"}},
    {"data": {"a": [1, 2]}},
    {"params": {"q": "a b"}},
    {"headers": {"X-One": "1", "user-agent": "mine", "Accept-Encoding": "identity"}},
    {"headers": {"Host": "localhost"}},
    {"headers": {"X-Number": 7}},
    {"headers": {"X-Many": ["a", "b"]}},
    {"headers": {"X-Default": None, "User-Agent": None}},
    {"headers": {"X-Bytes": b"\xe9"}},
    {"headers": {"X-Wide": "€"}},
    {"headers": {"Transfer-Encoding": "identity"}},
    {"headers": {"Content-Length": "0"}},
    {"headers": {"X-Latin": "é"}},
    {"headers": {"X-Bad": "a\r\nX-Smuggled: 1"}},
    {"headers": {"Cookie": "own=1"}},
    {"auth": ("ann", "secret")},
    {"allow_redirects": False},
    {"stream": True},
    {"name": "named", "context": {"own": 1}},
]
seen, kinds = [], []
# Stock Locust forgets this, and then cannot read a streamed reply in a with-block.
ResponseContextManager._is_stream_consumed = False


def attempt(look):
    try:
        return look()
    except Exception as error:
        return f"raised {type(error).__name__}"


LOOKS = {
    "status": lambda reply: (reply.status_code, reply.ok, reply.raise_for_status()),
    "content": lambda reply: repr(reply.content),
    "text": lambda reply: (reply.text, reply.encoding),
    "json": lambda reply: reply.json(),
    "headers": lambda reply: (list(reply.headers.items()), reply.headers.get("X-TWICE")),
    "url": lambda reply: reply.url,
    "request": lambda reply: repr((list(reply.request.headers.items()), reply.request.body))[:999],
    "history": lambda reply: [earlier.status_code for earlier in reply.history],
    "elapsed": lambda reply: reply.elapsed.total_seconds() >= 0.02 * ("/slow" in reply.url),
    "error": lambda reply: type(getattr(reply, "error", None)).__name__,
    "length": lambda reply: (len(reply), bool(reply), repr(reply.read())),
    "pieces": lambda reply: repr(b"".join(reply))[:99],
    "class": lambda reply: reply.__class__.__name__,
}


@events.request.add_listener
def note(request_type, name, response_length, exception, context, url, **_):
    own = context.get("own")
    seen.append(["event", request_type, name, response_length, type(exception).__name__, own, url])


class Scribe(FastHttpUser):
    insecure = True
    default_headers = {"X-Default": "yes"}  # noqa: RUF012
    has_turn = True

    @task
    def exchange(self):
        if not Scribe.has_turn:
            gevent.sleep(60)
        Scribe.has_turn = False
        chance = Random(os.environ["SEED"])
        for number in range(int(os.environ["COUNT"])):
            # Each new session starts with no cookie, as a new user does.
            if number % 25 == 0:
                self.client = Scribe(self.environment).client
            if number % 25 == 12:
                self.client.client.default_headers["X-Default"] = str(number)
            if number % 25 == 18:
                self.client.client.clientpool.close()
            seen.append(attempt(lambda: self.one(chance)))
        Path(os.environ["SEEN"]).write_text(json.dumps({"seen": seen, "kinds": kinds}))
        self.environment.runner.quit()

    def one(self, chance):
        reply = chance.choice(REPLIES + PLAIN)
        method = chance.choice(["GET", "GET", "GET", "POST", "PUT", "PATCH", "DELETE", "HEAD"])
        # Stock Locust sends the other methods again when their connection breaks.
        method = "POST" if reply in ("drop", "reset") else method
        url, arguments = f"/{reply}{chance.choice(TARGETS)}", dict(chance.choice(ARGUMENTS))
        looks, way = chance.sample(sorted(LOOKS), len(LOOKS)), chance.random()
        if way < 0.7:
            answer = self.client.request(method, url, **arguments)
            kinds.append(type(answer).__name__)
            return self.look(answer, looks)
        if way < 0.85:
            block = self.client.request(method, url, catch_response=True, **arguments)
        else:
            block = self.rest(method, url, **arguments)
        with block as answer:
            if (mark := chance.random()) < 0.3:
                answer.success() if mark < 0.15 else answer.failure("marked")
            return [vars(answer).get("js"), self.look(answer, looks)]

    def look(self, reply, looks):
        found = {name: attempt(lambda name=name: LOOKS[name](reply)) for name in looks}
        gevent.sleep(0.02 * ("/hang-up" in str(found["url"])))  # until the hang-up has come
        return found
