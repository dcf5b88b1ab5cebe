"""Every change that is made to Locust's HTTP clients and task sets."""

import functools
import logging
import os
import socket
import time
import warnings
from collections.abc import Callable
from typing import Any

import gevent.socket
import geventhttpclient.client
import requests
from gevent import getcurrent
from geventhttpclient import ContentDecodingError
from geventhttpclient.response import HTTPResponse, HTTPSocketResponse
from locust import FastHttpUser, TaskSet
from locust.clients import HttpSession
from locust.contrib import fasthttp
from locust.contrib.fasthttp import FastHttpSession, FastRequest, LocustUserAgent
from locust.user.task import DefaultTaskSet
from requests.adapters import HTTPAdapter

from headroom.engine.http import addresses, sizes, versions
from headroom.engine.http.credentials import credentials, keeping_login, rebuilding, redirecting
from headroom.engine.http.deadlines import deadlines
from headroom.engine.pacing.outcomes import OFF_THE_TIMETABLE, TICKET
from headroom.engine.recorder import Slot
from headroom.engine.streams import bodies
from headroom.engine.users import tasks
from headroom.engine.users.state import current_state
from headroom.errors import CannotRun
from headroom.load import machine
from headroom.wire.messages import Job


def install(job: Job) -> None:
    deadlines.start()
    for session in (HttpSession, FastHttpSession):
        _wrap(session, "request", lambda request: _paced(request, job))
        _wrap(session, "__init__", keeping_login)
    _wrap(FastRequest, "redirect", redirecting)
    _wrap(HttpSession, "rebuild_auth", rebuilding)
    _wrap(TaskSet, "run", tasks.entering)
    _replace(TaskSet, "wait", tasks.yield_now_and_then)
    for task_set in (TaskSet, DefaultTaskSet):
        _wrap(task_set, "get_next_task", tasks.choosing)
        _wrap(task_set, "execute_task", tasks.executing)

    # A silent resend would hide the very drops that a run looks for.
    _replace(geventhttpclient.client, "IDEMPOTENT_METHODS", frozenset())
    _replace(LocustUserAgent, "valid_response_codes", frozenset(range(100, 400)))
    _wrap(FastHttpSession, "__init__", lambda init: _with_our_defaults(init, job))
    _replace(FastHttpUser, "insecure", False)
    # What a task raises is reported once, and without secrets.
    logging.getLogger("locust.user").setLevel(logging.CRITICAL)
    if job.insecure:
        warnings.filterwarnings("ignore", "Unverified HTTPS request")

    for sockets in (socket, gevent.socket):
        _wrap(sockets, "getaddrinfo", addresses.taking_turns)
    _wrap(HTTPResponse, "feed", sizes.feeding)
    _wrap(HTTPSocketResponse, "read", sizes.reading)
    _wrap(fasthttp.FastResponse, "_decode_raw_content", sizes.decoding)
    _wrap(requests.Response, "content", sizes.content)
    _wrap(HTTPSocketResponse, "__init__", bodies.of_fast_client)
    # Locust forgets to copy this, so `content` raises in a with-block that has `stream=True`.
    _replace(fasthttp.ResponseContextManager, "_is_stream_consumed", False)
    _wrap(HTTPAdapter, "build_response", bodies.of_requests)

    if versions.are_known():
        # Only these releases have all that it imports.
        from headroom.engine.http.fast_path.lean import LeanAgent

        LeanAgent.deadline = job.timeout
        _replace(fasthttp, "LocustUserAgent", LeanAgent)


def _wrap(owner: Any, name: str, wrapped: Callable[[Any], object]) -> None:
    if not hasattr(owner, name):
        known = " and ".join(f"{package} {series}" for package, series in versions.KNOWN.items())
        raise CannotRun(f"{owner.__name__}.{name} is missing, and a run needs it; install {known}")
    setattr(owner, name, wrapped(getattr(owner, name)))


def _replace(owner: object, name: str, value: object) -> None:
    _wrap(owner, name, lambda _: value)


def _paced(request: Callable[..., Any], job: Job) -> Callable[..., Any]:
    verify = False if job.insecure else os.environ.get("SSL_CERT_FILE")

    def paced(session: Any, method: Any, url: Any, *args: Any, **kwargs: Any) -> Any:
        url = url.decode() if type(url) is bytes else url
        credentials.add(session, url, kwargs)
        if verify is not None and getattr(session, "verify", None) is True:
            kwargs.setdefault("verify", verify)
        if kwargs.get("stream") and isinstance(session, FastHttpSession):
            # Any further argument keeps it off the fast path, which would use up the body.
            kwargs.setdefault("max_redirects", None)
        reply, me = None, getcurrent()
        if state := current_state():
            name = kwargs.get("name") or (args and args[0]) or session.request_name or url
            state.reply = None  # thousands of users may be waiting, and replies may be large
            state.route = route = state.run.recorder.name(f"{method} {name}")
            if route not in state.run.recorder.paths:
                whole = f"{session.base_url}{url}" if url.startswith("/") else url
                state.run.recorder.note_path(route, whole)
            if state.paced and not state.run.over:
                ticket, slot = state.take_turn(route)
                follow = functools.partial(state.run.outcomes.follow, state, ticket)
                bodies.offers[me] = bool(kwargs.get("stream")), follow
            else:
                ticket, slot = OFF_THE_TIMETABLE, Slot(0, route, answered=0)
            slot.url = url
            if method == "HEAD" or kwargs.get("stream"):
                slot.has_body = False
            context = kwargs.get("context")
            kwargs["context"] = {**context, TICKET: ticket} if context else {TICKET: ticket}
            state.pool.waiting_for_server += 1
        deadlines[me] = time.monotonic() + job.timeout
        try:
            reply = request(session, method, url, *args, **kwargs)
        except ContentDecodingError as error:
            # Locust fires no event for a corrupt body, though the fault is the server's.
            if state:
                state.run.outcomes.report(ticket, None, error)
            raise
        finally:
            deadlines.pop(me, None)
            bodies.offers.pop(me, None)
            if state:
                state.pool.waiting_for_server -= 1
                # A listener that raises leaves no reply here, but ours has seen it.
                state.run.outcomes.answer(state, slot, slot.reply if reply is None else reply)
        return reply

    return paced


def _with_our_defaults(init: Callable[..., None], job: Job) -> Callable[..., None]:
    # Loading the certificate store anew for each user would stall a growing pool.
    context = functools.cache(machine.tls_context)

    def wrapper(session: Any, *args: Any, **kwargs: Any) -> None:
        insecure = kwargs["insecure"] = job.insecure or kwargs.get("insecure", False)
        if not kwargs.get("ssl_context_factory"):
            kwargs["ssl_context_factory"] = lambda cafile: context(insecure, cafile)
        for name in ("network_timeout", "connection_timeout"):
            if kwargs.get(name) is getattr(FastHttpUser, name):  # the locustfile has not set it
                kwargs[name] = job.timeout + 1
        init(session, *args, **kwargs)

    return wrapper
