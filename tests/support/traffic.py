"""Steady GET and POST load on kept-alive connections. It never retries: that would hide a loss."""

import http.client
import itertools
import json
import threading
import time
from dataclasses import dataclass

from tests.support.serving import wait_for


@dataclass
class Exchange:
    id: int
    method: str
    sent: float
    ended: float
    status: int | str  # or the error's name
    body: dict
    closed: bool


class Traffic:
    def __init__(self, port, path="/work", clients=8, gap=0.005, tls=None):
        self.port, self.path, self.gap, self.tls = port, path, gap, tls
        self.exchanges = []
        self.ids = itertools.count()
        self.stopping = threading.Event()
        self.threads = [threading.Thread(target=self._client) for _ in range(clients)]

    def __enter__(self):
        for thread in self.threads:
            thread.start()
        self.let_run(len(self.threads))
        return self

    def __exit__(self, *_):
        self.stopping.set()
        for thread in self.threads:
            thread.join()

    def let_run(self, requests):
        goal = len(self.exchanges) + requests
        wait_for(lambda: len(self.exchanges) >= goal, 120)

    @property
    def failures(self):
        return [exchange for exchange in self.exchanges if exchange.status != 200]

    def _client(self):
        if self.tls:
            connection = http.client.HTTPSConnection("127.0.0.1", self.port, context=self.tls)
        else:
            connection = http.client.HTTPConnection("127.0.0.1", self.port)
        connection.timeout = 30
        for method in itertools.cycle(["POST", "GET"]):
            if self.stopping.wait(self.gap):
                break
            number, sent, body, closed = next(self.ids), time.monotonic(), {}, True
            try:
                connection.request(method, self.path, b"%d" % number if method == "POST" else None)
                reply = connection.getresponse()
                status, closed, text = reply.status, reply.will_close, reply.read()
                body = json.loads(text) if text.startswith(b"{") else {}
            except (OSError, http.client.HTTPException) as error:
                status = type(error).__name__
                connection.close()
            exchange = Exchange(number, method, sent, time.monotonic(), status, body, closed)
            self.exchanges.append(exchange)
        connection.close()


def posts_run(serve):
    """Each POST that a handler began, as (id, worker's pid)."""
    return [tuple(map(int, line.split())) for line in serve.lines_of("posts")]


def assert_each_post_ran_once(serve, traffic):
    ran = [number for number, _ in posts_run(serve)]
    assert len(ran) == len(set(ran))
    answered = {e.id for e in traffic.exchanges if e.method == "POST" and e.status == 200}
    assert answered and answered <= set(ran)
