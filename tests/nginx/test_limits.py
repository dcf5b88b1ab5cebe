import socket

import pytest

from tests.support.serving import request, send_raw, wait_for

LINE, BODY = 16 * 1024, 10 * 2**20


def assert_json_refusal(reply, status):
    assert reply.status == status
    assert reply.headers["Content-Type"] == "application/json"
    assert reply.json()["request_id"] == reply.headers["X-Request-ID"] != ""
    assert reply.json()["detail"]


def test_the_url_limit(running):
    assert running.get("/echo/x?" + "q" * (LINE - 30)).status == 200
    assert_json_refusal(running.get("/echo/x?" + "q" * LINE), 414)


def test_the_cookie_limit(running):
    assert running.get("/echo/x", {"Cookie": "c=" + "v" * (LINE - 30)}).status == 200
    assert_json_refusal(running.get("/echo/x", {"Cookie": "c=" + "v" * LINE}), 400)


def test_the_limit_on_all_headers_together(running):
    def headers(count, size):
        return {f"X-{number}": "v" * size for number in range(count)}

    assert running.get("/echo/x", headers(4, 15000)).status == 200
    assert running.get("/echo/x", headers(900, 10)).status == 200
    assert_json_refusal(running.get("/echo/x", headers(5, 15000)), 400)


@pytest.mark.parametrize("chunked", [False, True])
def test_the_body_limit(running, chunked):
    def post(size):
        return running.post("/upload", iter([b"x" * size]) if chunked else b"x" * size)

    assert post(BODY).json() == {"size": BODY}
    assert_json_refusal(post(BODY + 1), 413)


def test_a_body_that_is_announced_too_large_is_refused_unsent(running):
    head = b"POST /upload HTTP/1.1\r\nHost: x\r\nContent-Length: 99999999999\r\n\r\n"
    assert_json_refusal(send_raw(running.port, head), 413)


def test_the_limit_on_a_replys_headers(running):
    assert len(running.get("/status/200?pad=31000").headers["X-Padding"]) == 31000
    assert_json_refusal(running.get("/status/200?pad=33000"), 502)


@pytest.mark.parametrize(
    "head",
    [
        b"GET /%zz HTTP/1.1\r\nHost: x",
        b"GET /caf\xe9 HTTP/1.1\r\nHost: x",
        b"GET / HTTP/1.1",
        b"hello",
    ],
)
def test_a_malformed_request_is_a_json_400_whoever_refuses_it(running, head):
    assert_json_refusal(send_raw(running.port, head + b"\r\n\r\n"), 400)


def test_our_internal_locations_are_not_reachable(running):
    assert_json_refusal(request(running.port, "GET", "/.headroom/503"), 404)


def test_1000_slow_clients_cost_no_worker(running):
    clients = [socket.create_connection(("127.0.0.1", running.port)) for _ in range(1000)]
    try:
        for number, client in enumerate(clients):
            rest = b"\r\nContent-Length: 100\r\n\r\nslow" if number % 2 else b""
            client.sendall(b"POST /upload HTTP/1.1\r\nHost: x" + rest)
        assert running.get("/work").status == 200
        wait_for(lambda: running.metric("http_requests_in_flight") == 0)
        assert all(worker.num_fds() < 100 for worker in running.family("gunicorn"))
    finally:
        for client in clients:
            client.close()
