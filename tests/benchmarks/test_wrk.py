"""What the load generator counts, against small servers that misbehave in one way each."""

import socket
import struct
import threading
from contextlib import contextmanager, suppress

from benchmarks.wrk import Workload, run_wrk

LOAD = Workload("test", "/", 8, expect="right")


def reply(status, body):
    head = f"HTTP/1.1 {status} X\r\nConnection: close\r\nContent-Length: {len(body)}\r\n\r\n"
    return lambda client: client.sendall((head + body).encode())


def reset(client):
    client.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))


@contextmanager
def server(answer, ignored=0):
    """It holds the first `ignored` requests for ever."""
    held = []

    def serve():
        while True:
            try:
                client, _ = listener.accept()
            except OSError:
                return
            with suppress(OSError):
                if client.recv(4096) and len(held) < ignored:
                    held.append(client)
                    continue
                answer(client)
            client.close()

    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=serve)
        thread.start()
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            listener.shutdown(socket.SHUT_RDWR)
            thread.join()
    for client in held:
        client.close()


def kinds(result):
    return {kind for kind, count in result.faults.items() if count}


def test_a_redirect_is_a_wrong_status_whatever_its_body():
    with server(reply(302, "right")) as url:
        result = run_wrk(url, LOAD, 1)
    assert (result.rate, kinds(result)) == (0, {"status"})


def test_a_reset_is_a_read_error():
    with server(reset) as url:
        result = run_wrk(url, LOAD, 1)
    assert (result.rate, kinds(result)) == (0, {"read"})


def test_starved_connections_are_counted_and_those_just_opened_are_not():
    with server(reply(200, "right"), ignored=3) as url:
        result = run_wrk(url, LOAD, 2)
    assert result.rate > 0
    assert (result.unanswered, result.errors) == (3, 0)


def test_a_hung_server_leaves_every_connection_unanswered():
    with server(reset, ignored=LOAD.connections) as url:
        result = run_wrk(url, LOAD, 1)
    assert (result.rate, result.unanswered) == (0, LOAD.connections)
