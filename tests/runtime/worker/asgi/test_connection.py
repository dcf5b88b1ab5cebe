"""What nginx never does to a connection, and what only some apps do to its tasks."""

import asyncio
import math
import socket
from unittest.mock import Mock

import pytest

from headroom_runtime.worker.asgi.exchange import Exchange
from headroom_runtime.worker.asgi.http.connection import Connection

REQUEST = b"GET / HTTP/1.1\r\nHost: shop.test\r\n\r\n"


def test_a_request_does_not_start_while_the_last_reply_is_being_written():
    server, first, second = Mock(), Mock(is_whole=False), Mock()
    server.new_exchange.side_effect = first, second
    server.loop.call_soon = lambda callback, context: context.run(callback)
    connection = Connection(server)
    connection.connection_made(Mock())
    connection.data_received(REQUEST)
    connection.data_received(REQUEST)
    assert first.run.called and not second.run.called
    first.is_whole = True
    connection.start_next_soon()
    assert second.run.called


def test_a_requests_trailers_do_not_become_the_next_ones_headers():
    server, chunked = Mock(), b"Transfer-Encoding: chunked\r\n\r\n0\r\nX-Admin: 1\r\n\r\n"
    Connection(server).data_received(b"POST / HTTP/1.1\r\n" + chunked + REQUEST)
    _, scope = server.new_exchange.call_args.args
    assert (scope["method"], scope["headers"]) == ("GET", [(b"host", b"shop.test")])


@pytest.mark.parametrize("done", [False, True])
def test_a_task_that_ended_eagerly_is_not_waited_for_at_shutdown(done):
    server = Mock(tasks=set())
    server.loop.create_task.return_value.done.return_value = done
    Connection(server).data_received(REQUEST)
    assert bool(server.tasks) != done


def test_a_client_that_left_while_the_loop_was_blocked_gets_no_stream():
    ours, nginx = socket.socketpair()
    nginx.close()
    connection = Mock(writable=None)
    connection.transport.is_closing.return_value = False
    connection.transport.get_extra_info.return_value = ours
    exchange = Exchange(Mock(), connection, {"method": "GET", "path": "/"})
    exchange.arrived = math.inf  # however slow the test, the request is not old
    with ours:
        asyncio.run(exchange.send({"type": "http.response.start", "status": 200}))
    assert exchange.disconnected and not connection.transport.write.called


def test_a_handler_whose_reply_is_whole_does_not_wait_for_nginx_to_read_it():
    async def reply_as_a_middleware_does():
        connection = Mock(writable=None)
        exchange = Exchange(Mock(), connection, {"method": "GET", "path": "/"})
        exchange.arrived, exchange.count = math.inf, Mock()
        headers = [(b"content-length", b"2")]
        await exchange.send({"type": "http.response.start", "status": 200, "headers": headers})
        await exchange.send({"type": "http.response.body", "body": b"ok", "more_body": True})
        connection.writable = asyncio.Event()
        await asyncio.wait_for(exchange.send({"type": "http.response.body"}), 5)
        return exchange

    assert asyncio.run(reply_as_a_middleware_does()).is_complete
