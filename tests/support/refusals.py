from tests.support.serving import wait_for


def assert_refused(serve, reply, reason):
    assert (reply.status, reply.headers["Retry-After"]) == (503, "1")
    assert reply.headers["X-Request-Refused"] == reason
    assert reply.json()["request_id"] == reply.headers["X-Request-ID"]
    wait_for(lambda: serve.metric("http_requests_refused_total", reason=reason))


def in_flight(serve, count):
    wait_for(lambda: serve.metric("http_requests_in_flight") == count)
