import http.client
import signal
import socket
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.serving import wait_for
from tests.support.traffic import Traffic, assert_each_post_ran_once


def assert_nothing_is_left(serve):
    assert not serve.leftovers()
    assert not list(serve.temp.iterdir())


def test_sigterm_serves_through_the_delay_then_finishes_what_is_in_flight(serve):
    serve.start(DRAIN_DELAY="2s", CLIENT_MAX_AGE=0)
    with ThreadPoolExecutor(20) as pool, Traffic(serve.port, "/work?wait=0.05") as traffic:
        long = [pool.submit(serve.get, "/work?wait=4") for _ in range(20)]
        wait_for(lambda: serve.metric("http_requests_in_flight") >= 20)
        assert not any(exchange.closed for exchange in traffic.exchanges)
        signalled = time.monotonic()
        serve.process.terminate()
        wait_for(lambda: serve.get("/readyz").status == 503)
        draining = time.monotonic()
        unready = serve.get("/readyz")
        assert unready.json()["request_id"] == unready.headers["X-Request-ID"]
        assert serve.get("/healthz").status == 200
        assert serve.get("/echo/a%2Fb%3F?x=%20").json()["rest"].startswith("a/b?")
        assert serve.process.wait(30) == 0
    assert [reply.result().status for reply in long] == [200] * 20
    during = [e for e in traffic.exchanges if draining + 0.1 < e.sent < signalled + 1.9]
    assert during and all(e.status == 200 and e.closed for e in during)
    # Once the delay is over the port is closed; no request that was taken gets an error status.
    assert all(e.ended > signalled + 2 and isinstance(e.status, str) for e in traffic.failures)
    assert_each_post_ran_once(serve, traffic)
    assert len(serve.lines_of("shutdowns")) == 2
    assert len(serve.logged('"status":200')) >= len(traffic.exchanges) - len(traffic.failures)
    assert_nothing_is_left(serve)


@pytest.mark.either_framework
def test_an_upload_that_nginx_is_still_receiving_is_served(serve):
    serve.start()
    with socket.create_connection(("127.0.0.1", serve.port)) as client:
        client.sendall(b"POST /upload HTTP/1.1\r\nHost: x\r\nContent-Length: 4\r\n\r\nab")
        serve.process.send_signal(signal.SIGINT)
        wait_for(lambda: not serve.is_listening())
        time.sleep(1.5)
        client.sendall(b"cd")
        assert client.recv(4096).startswith(b"HTTP/1.1 200")
    assert serve.process.wait(30) == 0


def test_an_endless_stream_and_a_hung_handler_cannot_hold_it_past_the_stated_time(serve):
    serve.start(DRAIN_DELAY="500ms", GRACEFUL_TIMEOUT="2s")
    connections = [http.client.HTTPConnection("127.0.0.1", serve.port) for _ in range(2)]
    for connection, path in zip(connections, ["/stream?gap=0.1", "/work?wait=600"], strict=True):
        connection.request("GET", path)
    wait_for(lambda: serve.metric("http_requests_in_flight") == 2)
    signalled = time.monotonic()
    assert serve.stop() == 0
    assert 2.5 <= time.monotonic() - signalled <= 2.5 + 5
    assert len(serve.lines_of("shutdowns")) == 2
    assert_nothing_is_left(serve)


@pytest.mark.alone
@pytest.mark.either_framework
def test_a_blocked_worker_cannot_hold_it_past_the_stated_time(serve):
    serve.start(GRACEFUL_TIMEOUT="1s")
    connection = http.client.HTTPConnection("127.0.0.1", serve.port)
    connection.request("GET", "/work?block=60")
    wait_for(lambda: serve.metric("http_requests_in_flight") == 1)
    signalled = time.monotonic()
    assert serve.stop() == 0
    assert time.monotonic() - signalled <= 1 + 5
    assert_nothing_is_left(serve)


@pytest.mark.either_framework
def test_a_second_ctrl_c_stops_at_once(serve):
    serve.start(DRAIN_DELAY="60s")
    serve.process.send_signal(signal.SIGINT)
    wait_for(lambda: serve.get("/readyz").status == 503)
    serve.process.send_signal(signal.SIGINT)
    assert serve.process.wait(10) == 0
    assert_nothing_is_left(serve)


@pytest.mark.either_framework
def test_sigterm_during_a_reload_drains_the_old_code(serve):
    serve.start()
    serve.release(2, "open('importing', 'w'); import time; time.sleep(60)")
    serve.process.send_signal(signal.SIGHUP)
    wait_for((serve.folder / "importing").exists)
    with ThreadPoolExecutor() as pool:
        reply = pool.submit(serve.get, "/work?wait=2")
        wait_for(lambda: serve.metric("http_requests_in_flight") == 1)
        serve.process.terminate()
        assert serve.process.wait(20) == 0
    assert reply.result().json()["version"] == 1
    assert_nothing_is_left(serve)
