"""One call, for either client: its slot at the host, its time, its retries and its metrics."""

import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from http.cookiejar import CookieJar, DefaultCookiePolicy
from math import inf
from threading import Lock
from time import monotonic
from typing import Any, Generic, TypeVar

import httpx2
from prometheus_client import Counter, Histogram

from headroom_runtime.admission import pools
from headroom_runtime.logs import request_id
from headroom_runtime.outbound import retries
from headroom_runtime.redaction.messages import scrub

P = TypeVar("P", bound=pools.Pool)

CALLS_AT_ONCE = 100  # to each host, in each worker
POOL_TIMEOUT = 1.0
SHARE_OF_THREADS = 0.75  # that one host can take, of those that its callers run on
LONGEST_ID = 128  # that nginx keeps, if the other service is one of ours
MOST_HOSTS = 50  # or URLs that users give would add a series each
BUCKETS = (0.005, 0.025, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30)

_metrics_lock = Lock()  # two threads may each make a client, and a metric can be made only once


@cache
def _metrics() -> tuple[Histogram, Counter]:
    name, meaning = "outbound_request_duration_seconds", "Tries at calling another service"
    durations = Histogram(name, meaning, ["host", "status"], buckets=BUCKETS)
    return durations, Counter("outbound_retries", "Tries after a call's first", ["host"])


class Response(httpx2.Response):
    def raise_for_status(self) -> httpx2.Response:
        """httpx2's error quotes the whole URL, and may go on to a span or to a client."""
        try:
            return super().raise_for_status()
        except httpx2.HTTPStatusError as error:
            scrub(error)
            raise


def client_options() -> dict[str, Any]:
    return {
        "timeout": httpx2.Timeout(5, connect=2),
        # One limit for all hosts would let a slow one hold up calls to the rest.
        "limits": httpx2.Limits(max_connections=None, max_keepalive_connections=CALLS_AT_ONCE),
        # A cookie that was set for one user would be sent for the next.
        "cookies": CookieJar(DefaultCookiePolicy(allowed_domains=[])),
    }


class Host(Generic[P]):
    def __init__(self, name: str, slots: P) -> None:
        self.name, self.slots, self.budget = name, slots, retries.Budget()
        with _metrics_lock:
            self.durations, counter = _metrics()
        self.retries = counter.labels(name)


class Hosts(Generic[P]):
    def __init__(self, new_pool: type[P], threads: float = inf) -> None:
        self._size = max(int(min(CALLS_AT_ONCE, threads * SHARE_OF_THREADS)), 1)
        self._new_pool = new_pool
        self.clear()

    def clear(self) -> None:
        self._known, self._lock = dict[str, Host[P]](), Lock()

    def of(self, url: httpx2.URL) -> Host[P]:
        name = url.netloc.decode()
        with self._lock:
            if name not in self._known and len(self._known) >= MOST_HOSTS:
                name = "other"
            if name not in self._known:
                slots = self._new_pool(f"to {name}", self._size, POOL_TIMEOUT, is_watched=False)
                self._known[name] = Host(name, slots)
            return self._known[name]


class Call(Generic[P]):
    def __init__(self, request: httpx2.Request, hosts: Hosts[P], client: Any) -> None:
        self.request, self.host = request, hosts.of(request.url)
        has_own = "timeout" in request.extensions  # unless the app has made it without the client
        built = request if has_own else client.build_request("GET", request.url)
        self.timeouts: dict[str, float | None] = built.extensions["timeout"]
        self.ticket, self.retries, self.began = self.host.slots.ticket(), 0, monotonic()
        self.deadline: float = self.began + request.extensions.get("time_limit", _requests_time())
        _give_id(request)
        self.host.budget.earn()

    def time_left(self) -> float:
        return self.deadline - monotonic()

    def pool_timeout(self) -> float:
        return min(self.time_left(), self.timeouts.get("pool") or inf, POOL_TIMEOUT)

    def refusal(self) -> httpx2.PoolTimeout:
        cause = f"{self.host.slots.queue.size} calls to {self.host.name} are open already"
        self._observe("PoolTimeout")
        return httpx2.PoolTimeout(cause, request=self.request)

    def overdue(self) -> httpx2.ReadTimeout:
        cause = f"{self.host.name} did not answer within the time that the request had left"
        return httpx2.ReadTimeout(cause, request=self.request)

    @contextmanager
    def attempt(self) -> Iterator[None]:
        """It swallows an error that deserves another attempt."""
        self.began = monotonic()
        try:
            if (left := self.time_left()) <= 0:
                raise self.overdue()
            if left < inf:
                within = {step: min(limit or inf, left) for step, limit in self.timeouts.items()}
                self.request.extensions["timeout"] = within
            yield
        except httpx2.TransportError as error:
            if not self.will_retry(error):
                raise

    def will_retry(self, outcome: retries.Outcome) -> bool:
        """Call once for each attempt. Before the next one, wait for `pause`."""
        if isinstance(outcome, httpx2.Response):
            self._observe(outcome.status_code)
            outcome.__class__ = Response
        else:
            self._observe(type(outcome).__name__)
            scrub(outcome)
        if not retries.is_safe(self.request, outcome):
            return False
        if (pause := self.host.budget.pause(self.retries, self.time_left())) is None:
            return False
        self.pause = pause
        self.retries += 1
        self.host.retries.inc()
        return True

    def _observe(self, status: int | str) -> None:
        self.host.durations.labels(self.host.name, status).observe(monotonic() - self.began)


def _give_id(request: httpx2.Request) -> None:
    """One of its own, as some APIs take a repeated id for a repeated call, and drop it."""
    given = request.headers.get("X-Request-ID")
    is_the_apps = given and given != request.extensions.get("given_id")  # it may be sent twice
    if not is_the_apps and (current := request_id.get()):
        suffix = f".{secrets.token_hex(6)}"
        own = current[: LONGEST_ID - len(suffix)] + suffix
        request.headers["X-Request-ID"] = request.extensions["given_id"] = own


def _requests_time() -> float:
    """Work after a reply, or in a stream, is not under REQUEST_TIMEOUT."""
    handler = pools.running_handler()
    return handler.time_left() if handler and handler.stage == "working" else inf
