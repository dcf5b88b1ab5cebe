"""Sends one plain request again and again. With no locustfile, nobody listens to events."""

import time
from typing import Any

from gevent import getcurrent

from headroom.engine.http.deadlines import deadlines
from headroom.engine.http.fast_path.own_connection import OwnConnection
from headroom.engine.http.sizes import TooLarge
from headroom.engine.streams.bodies import offers
from headroom.engine.users.state import current_state


def repeat(agent: Any, request: Any) -> None:
    """`request` is the one that Locust has just sent. Returns if the next would differ from it."""
    state, me = current_state(), getcurrent()
    plain = agent.as_plain(request.full_url, request.method, dict(request.headers.items()), None)
    if not state or not plain:
        return
    run, pool, connection = state.run, state.pool, OwnConnection(plain.pool)
    plain = plain._replace(pool=connection)
    offers[me] = False, lambda body: run.outcomes.follow(state, ticket, body)
    try:
        while not (agent.cookiejar or run.over):
            ticket, _ = run.claim(state, state.route)
            reply: Any = None
            problem, size = None, 0
            pool.waiting_for_server += 1
            deadlines[me] = time.monotonic() + agent.deadline
            try:
                reply = agent.send(plain)
                size = len(reply.content or b"")  # a reply has not come until its body has
            except TooLarge:
                raise
            except Exception as error:
                reply, problem = getattr(error, "response", reply), error
            finally:
                deadlines.pop(me, None)
                pool.waiting_for_server -= 1
            run.outcomes.report(ticket, reply, problem, size)
    finally:
        del offers[me]
        connection.close()
