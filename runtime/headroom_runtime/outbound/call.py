"""One call, for either client: its slot at the host, its time, its retries and its metrics."""

import secrets
from collections.abc import Iterator, Mapping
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
CONNECT_TIMEOUT, POOL_TIMEOUT, TIMEOUT = 2.0, 1.0, 5.0
OWN_LIMITS = ("limits", "transport", "mounts")  # a client that is given one has only httpx2's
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


def has_own_limits(options: Mapping[str, Any]) -> bool:
    return any(options.get(name) for name in OWN_LIMITS)


def with_defaults(options: dict[str, Any]) -> dict[str, Any]:
    pool_timeout = TIMEOUT if has_own_limits(options) else POOL_TIMEOUT
    defaults = {
        "timeout": httpx2.Timeout(TIMEOUT, connect=CONNECT_TIMEOUT, pool=pool_timeout),
        # One limit for all hosts would let a slow one hold up calls to the rest.
        "limits": httpx2.Limits(max_connections=None, max_keepalive_connections=CALLS_AT_ONCE),
        # A cookie that was set for one user would be sent for the next.
        "cookies": CookieJar(DefaultCookiePolicy(allowed_domains=[])),
    }
    return defaults | options


class Host:
    def __init__(self, name: str) -> None:
        self.name, self.budget = name, retries.Budget()
        with _metrics_lock:
            self.durations, counter = _metrics()
        self.retries = counter.labels(name)


class Hosts:
    def __init__(self) -> None:
        self._known, self._lock = dict[str, Host](), Lock()

    def of(self, url: httpx2.URL) -> Host:
        name = url.netloc.decode()
        with self._lock:
            if name not in self._known and len(self._known) >= MOST_HOSTS:
                name = "other"
            if name not in self._known:
                self._known[name] = Host(name)
            return self._known[name]


class Slots(Generic[P]):
    """A client's limit on its calls to each host."""

    def __init__(self, new_pool: type[P], options: Mapping[str, Any], threads: float = inf) -> None:
        ours = max(int(min(CALLS_AT_ONCE, threads * SHARE_OF_THREADS)), 1)
        self.size = inf if has_own_limits(options) else ours
        self.spares_threads = threads < inf
        self.new_pool, self.pools = new_pool, dict[str, P]()

    def of(self, host: Host) -> P:
        if host.name not in self.pools:
            new = self.new_pool(f"to {host.name}", self.size, POOL_TIMEOUT, is_watched=False)
            self.pools.setdefault(host.name, new)  # another thread may have come first
        return self.pools[host.name]


class Call(Generic[P]):
    def __init__(
        self, request: httpx2.Request, client: Any, slots: Slots[P], handler: pools.Handler | None
    ) -> None:
        self.request, self.handler, self.retries, self.began = request, handler, 0, monotonic()
        self.host: Host = client.hosts.of(request.url)
        if "timeout" not in request.extensions:  # the app has made it without the client
            request.extensions["timeout"] = client.timeout.as_dict()
        self.time_limit: float | None = request.extensions.get("time_limit")
        self.sent_at, self.slots = self.began, slots.of(self.host)
        self.ticket = self.slots.ticket()
        asked = request.extensions["timeout"].get("pool")
        self.pool_timeout: float = inf if asked is None else asked
        if slots.spares_threads and handler:  # other requests need the thread that it waits on
            self.pool_timeout = min(self.pool_timeout, POOL_TIMEOUT)
        self.ticket.is_committed |= self.pool_timeout > POOL_TIMEOUT
        _give_id(request)
        self.host.budget.earn()

    def time_left(self) -> float:
        """A call that is still open when its request replies is free of that one's deadline."""
        if self.time_limit is not None:
            return self.sent_at + self.time_limit - monotonic()
        handler = self.handler
        return handler.time_left() if handler and handler.stage == "working" else inf

    def waits(self) -> Iterator[float]:
        """How long to wait for a slot, until it has one. Raises if it gets none."""
        self.slots.enter(self.ticket)
        while not self.ticket.is_admitted:
            left = min(self.time_left(), self.sent_at + self.pool_timeout - monotonic())
            if left <= 0 or self.ticket.is_admitted is False:
                raise self.refusal()
            yield left

    def refusal(self) -> httpx2.PoolTimeout:
        cause = f"{self.slots.queue.size} calls to {self.host.name} are open already"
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
            if self.time_left() <= 0:
                raise self.overdue()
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
