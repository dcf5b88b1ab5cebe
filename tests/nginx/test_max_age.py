"""Busy clients reconnect now and then, so that a balancer can give them to a new instance."""

import time

import httpx2
import pytest

from tests.nginx.test_tls import CERT, KEY, issue, trusting
from tests.support.serving import wait_for
from tests.support.traffic import Traffic, assert_each_post_ran_once

pytestmark = pytest.mark.parametrize("framework", ["flask"], indirect=True)  # it is all in nginx


def test_an_old_connection_is_told_to_close_and_loses_no_request(serve):
    serve.start(CLIENT_MAX_AGE="500ms")
    with Traffic(serve.port, clients=1, gap=0) as traffic:
        wait_for(lambda: sum(exchange.closed for exchange in traffic.exchanges) >= 4)

    assert traffic.failures == []
    assert_each_post_ran_once(serve, traffic)
    first, second, *_ = (exchange for exchange in traffic.exchanges if exchange.closed)
    assert second.ended - first.ended > 0.45


def test_http2_connections_stay_since_some_clients_lose_a_request_at_goaway(serve):
    certificate = issue(serve.folder, "one")
    serve.start(TLS_CERT_FILE=CERT, TLS_KEY_FILE=KEY, CLIENT_MAX_AGE="100ms")
    streams = []
    with httpx2.Client(http2=True, verify=trusting(certificate)) as client:
        for _ in range(4):
            reply = client.post(f"https://127.0.0.1:{serve.port}/echo/x", content=b"body")
            streams.append(reply.extensions["stream_id"])
            time.sleep(0.2)

    assert streams == [1, 3, 5, 7]
