"""Every change that is made to Locust and its HTTP clients.

These reach inside both packages, which is why pyproject.toml bounds their versions.
"""

# mypy: disable-error-code="import-untyped"
import functools
import itertools
import logging
import os
import select
import socket
import time
import warnings
from collections.abc import Callable
from http.cookiejar import CookieJar
from typing import Any

import gevent
import gevent.socket
import geventhttpclient.client
import geventhttpclient.useragent
import requests
from gevent import getcurrent, monkey
from geventhttpclient.connectionpool import ConnectionPool
from geventhttpclient.response import HTTPResponse, HTTPSocketResponse
from locust import FastHttpUser, TaskSet
from locust.clients import HttpSession
from locust.contrib import fasthttp
from locust.contrib.fasthttp import FastHttpSession, FastRequest, FastResponse, LocustUserAgent

from headroom.engine.http import addresses, sizes
from headroom.engine.http.credentials import credentials, keeping_login, rebuilding, redirecting
from headroom.engine.http.deadlines import deadlines
from headroom.engine.http.lean import LeanAgent
from headroom.engine.pacing.run import OFF_THE_TIMETABLE, TICKET
from headroom.engine.recorder import Slot
from headroom.engine.users.pool import current_seat
from headroom.load import machine
from headroom.wire.messages import Job

_poll = monkey.get_original("select", "poll")
_tasks_done = itertools.count()


def install(job: Job) -> None:
    deadlines.start()
    for session in (HttpSession, FastHttpSession):
        _replace(session, "request", _paced(session.request, job))
        _replace(session, "__init__", keeping_login(session.__init__))
    _replace(FastRequest, "redirect", redirecting(FastRequest.redirect))
    _replace(HttpSession, "rebuild_auth", rebuilding(HttpSession.rebuild_auth))
    _replace(TaskSet, "run", _with_unpaced_first_start(TaskSet.run))
    _replace(TaskSet, "wait", _yield_now_and_then)

    # A silent resend would hide the very drops that a run looks for.
    for module in (geventhttpclient.client, geventhttpclient.useragent):
        _replace(module, "IDEMPOTENT_METHODS", frozenset())
    _replace(LocustUserAgent, "valid_response_codes", frozenset(range(100, 400)))
    # The original builds a debugging text, and raises if an error's body is not UTF-8.
    _replace(LocustUserAgent, "_conversation_str", lambda _, __, reply, **___: reply.content)
    _replace(ConnectionPool, "_is_socket_alive", _is_socket_alive)
    _replace(FastHttpSession, "__init__", _with_shared_tls(FastHttpSession.__init__, job))
    _replace(FastHttpUser, "insecure", False)
    for name in ("network_timeout", "connection_timeout"):
        _replace(FastHttpUser, name, job.timeout + 1)
    # What a task raises is reported once, and without secrets.
    logging.getLogger("locust.user").setLevel(logging.CRITICAL)
    if job.insecure:
        warnings.filterwarnings("ignore", "Unverified HTTPS request")

    _replace(fasthttp, "CookieJar", _LazyCookieJar)
    _replace(fasthttp, "LocustUserAgent", LeanAgent)
    LeanAgent.deadline = job.timeout
    for sockets in (socket, gevent.socket):
        _replace(sockets, "getaddrinfo", addresses.taking_turns(sockets.getaddrinfo))

    _replace(HTTPResponse, "feed", sizes.feeding(HTTPResponse.feed))
    _replace(HTTPSocketResponse, "read", sizes.reading(HTTPSocketResponse.read))
    _replace(FastResponse, "unzipped", sizes.unzipped)
    _replace(requests.Response, "content", sizes.content(vars(requests.Response)["content"].fget))


def _replace(owner: object, name: str, value: object) -> None:
    getattr(owner, name)  # fails loudly if a new release has moved it
    setattr(owner, name, value)


def _paced(request: Callable[..., Any], job: Job) -> Callable[..., Any]:
    verify = False if job.insecure else os.environ.get("SSL_CERT_FILE")

    def paced(session: Any, method: Any, url: Any, *args: Any, **kwargs: Any) -> Any:
        url = url.decode() if type(url) is bytes else url
        credentials.add(session, url, kwargs)
        if verify is not None and getattr(session, "verify", None) is True:
            kwargs.setdefault("verify", verify)
        if kwargs.get("stream"):
            # Any further argument keeps it off the short way, which would use up the body.
            kwargs.setdefault("params", None)
        reply = None
        if seat := current_seat():
            name = kwargs.get("name") or (args and args[0]) or session.request_name or url
            seat.reply = None  # thousands of users may be waiting, and replies may be large
            seat.route = route = seat.run.recorder.name(f"{method} {name}")
            if route not in seat.run.recorder.with_path:
                whole = f"{session.base_url}{url}" if url.startswith("/") else url
                seat.run.recorder.note_path(route, whole)
            if seat.paced and not seat.run.over:
                ticket, slot = seat.run.claim(seat, route)
            else:
                ticket, slot = OFF_THE_TIMETABLE, Slot(0, route, answered=0)
            if method == "HEAD" or kwargs.get("stream"):
                slot.has_body = False
            context = kwargs.get("context")
            kwargs["context"] = {**context, TICKET: ticket} if context else {TICKET: ticket}
            seat.pool.waiting_for_server += 1
        deadlines[me := getcurrent()] = time.monotonic() + job.timeout
        try:
            reply = request(session, method, url, *args, **kwargs)
        finally:
            deadlines.pop(me, None)
            if seat:
                seat.pool.waiting_for_server -= 1
                # A listener that raises leaves no reply here, but ours has seen it.
                seat.run.answer(seat, slot, slot.reply if reply is None else reply)
        return reply

    return paced


def _yield_now_and_then(_: object) -> None:
    """Stands in for wait_time. Only a task that never waits for anything needs even this."""
    if next(_tasks_done) % 8 == 0:
        gevent.sleep(0)


class _LazyCookieJar(CookieJar):
    """Skips the jar's locks and URL parsing for as long as there is no cookie."""

    used = False

    def set_cookie(self, cookie: Any) -> None:
        self.used = True
        super().set_cookie(cookie)

    def add_cookie_header(self, request: Any) -> None:
        if self.used:
            super().add_cookie_header(request)

    def extract_cookies(self, response: Any, request: Any) -> None:
        if "set-cookie" in response.headers:
            super().extract_cookies(response, request)


def _with_unpaced_first_start(run: Callable[[Any], None]) -> Callable[[Any], None]:
    """A task set's on_start is a login the first time. On re-entry it is part of the load."""

    def wrapper(task_set: Any) -> None:
        if (seat := current_seat()) and type(task_set) not in seat.task_sets:
            seat.task_sets.add(type(task_set))
            task_set.on_start = seat.unpaced(task_set.on_start)
        run(task_set)

    return wrapper


def _with_shared_tls(init: Callable[..., None], job: Job) -> Callable[..., None]:
    """Loading the certificate store anew for each user would stall a growing pool."""
    context = functools.cache(machine.tls_context)

    def wrapper(session: Any, *args: Any, **kwargs: Any) -> None:
        insecure = kwargs["insecure"] = job.insecure or kwargs.get("insecure", False)
        if not kwargs.get("ssl_context_factory"):
            kwargs["ssl_context_factory"] = lambda cafile: context(insecure, cafile)
        init(session, *args, **kwargs)

    return wrapper


def _is_socket_alive(_: object, sock: Any) -> bool:
    """The original's select() fails from descriptor 1024 up, so a large pool keeps reconnecting."""
    if sock is None or (descriptor := sock.fileno()) < 0:
        return False
    return not _poll_of(descriptor)(0)


@functools.cache
def _poll_of(descriptor: int) -> Any:
    poller = _poll()
    poller.register(descriptor, select.POLLIN)
    return poller.poll
