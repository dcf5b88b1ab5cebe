"""Sends one plain request again and again. With no locustfile, nobody listens to events."""

import time
from typing import Any

from gevent import getcurrent

from headroom.engine.http.deadlines import deadlines
from headroom.engine.http.sizes import TooLarge
from headroom.engine.users.pool import current_state


def repeat(agent: Any, request: Any) -> None:
    """`request` is the one that Locust has just sent. Returns if the next would differ from it."""
    state, me = current_state(), getcurrent()
    plain = agent.as_plain(request.full_url, request.method, dict(request.headers.items()), None)
    if not state or not plain:
        return
    run, pool = state.run, state.pool
    while not (agent.cookiejar or run.over):
        ticket, _ = run.claim(state, state.route)
        reply: Any = None
        problem = None
        pool.waiting_for_server += 1
        deadlines[me] = time.monotonic() + agent.deadline
        try:
            reply = agent.send(plain)
            reply.content  # noqa: B018  (a reply has not come until its body has)
        except TooLarge:
            raise
        except Exception as error:
            reply, problem = getattr(error, "response", reply), error
        finally:
            deadlines.pop(me, None)
            pool.waiting_for_server -= 1
        run.report(ticket, reply, problem)
