"""Both clients, against a real server, outside any request."""

import asyncio
import gc
import multiprocessing
import ssl
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context

import httpx2
import psutil
import pytest
import uvloop
from prometheus_client import REGISTRY

from benchmarks.stacks import free_port
from headroom_runtime.logs import request_id
from headroom_runtime.outbound import async_client, blocking, call, client, retries
from headroom_runtime.outbound.awaited import AsyncClient
from headroom_runtime.outbound.blocking import Client
from tests.support.stubs import Stub


@pytest.fixture(params=["blocking", "async"])
def send(request, monkeypatch):
    monkeypatch.setattr(retries, "FIRST_PAUSE", 0.001)
    if request.param == "blocking":
        with Client(trust_env=False) as client:
            yield client.request
        return
    with asyncio.Runner() as runner:
        client = AsyncClient(trust_env=False)
        yield lambda *args, **options: runner.run(
            client.request(*args, **options), context=copy_context()
        )
        runner.run(client.aclose())


@pytest.fixture
def stub():
    with Stub() as stub:
        yield stub


def outcome(send, *args, **options):
    try:
        return send(*args, **options).status_code
    except httpx2.HTTPError as error:
        return type(error).__name__


def tries(host, status):
    labels = {"host": host, "status": str(status)}
    return REGISTRY.get_sample_value("outbound_request_duration_seconds_count", labels)


def hang_up(request):
    request.close_connection = True


@pytest.mark.parametrize(
    ("method", "answer", "result", "count"),
    [
        ("GET", lambda r: r.reply(503), 503, 3),
        ("GET", hang_up, "RemoteProtocolError", 3),
        ("GET", lambda r: r.reply(503, Retry_After=1), 503, 1),
        ("GET", lambda r: r.reply(500), 500, 1),
        ("GET", lambda r: r.server.hang(r), "ReadTimeout", 1),
        ("POST", lambda r: r.reply(503), 503, 1),
        ("POST", hang_up, "RemoteProtocolError", 1),
    ],
)
def test_only_what_is_safe_is_sent_again(send, stub, method, answer, result, count):
    for _ in range(30):
        send("GET", stub.url)
    stub.answer = answer
    limit = 0.5 if result == "ReadTimeout" else 30
    assert outcome(send, method, stub.url, timeout=limit) == result
    assert len(stub.calls) - 30 == tries(stub.host, result) == count


def test_a_post_that_was_never_sent_is_tried_again_but_not_one_that_was_redirected(send, stub):
    closed = f"127.0.0.1:{free_port()}"
    assert {outcome(send, "POST", f"http://{closed}") for _ in range(20)} == {"ConnectError"}
    assert tries(closed, "ConnectError") == 21

    stub.answer = lambda request: request.reply(303, Location=f"http://{closed}")
    for _ in range(20):
        assert outcome(send, "POST", stub.url, follow_redirects=True) == "ConnectError"
    assert len(stub.calls) == 20


def test_a_failing_host_gets_under_a_tenth_more_calls_on_one_connection_and_no_cookie(send, stub):
    stub.answer = lambda request: request.reply(502, Set_Cookie="user=ada")
    for _ in range(100):
        assert send("GET", stub.url).elapsed
    assert len(stub.calls) == 108
    assert {(each.port, each.headers["Cookie"]) for each in stub.calls} == {
        (stub.calls[0].port, None)
    }


def test_a_body_that_trickles_is_cut_off_at_the_time_limit(send, stub):
    def trickle(request):
        request.reply(body=b"", Content_Length=10**6)
        while not stub.closing.wait(0.02):
            request.wfile.write(b"x")

    stub.answer = trickle
    assert outcome(send, "GET", stub.url, extensions={"time_limit": 0.3}) == "ReadTimeout"


def test_a_request_that_was_made_without_the_client_gets_the_clients_timeouts():
    transport = httpx2.MockTransport(lambda sent: httpx2.Response(200, json=sent.extensions))
    request = httpx2.Request("GET", "http://stub.test", extensions={"time_limit": 600})
    with Client(transport=transport) as client:
        timeouts = client.send(request).json()["timeout"]
    assert timeouts == {"connect": 2, "read": 5, "write": 5, "pool": 5}


def test_a_slow_host_leaves_threads_free_and_holds_up_no_other(stub, monkeypatch):
    monkeypatch.setenv("HEADROOM_THREADS", "3")
    with Client(trust_env=False) as client, ThreadPoolExecutor() as threads, Stub() as slow:
        slow.answer = slow.hang
        for _ in range(2):
            threads.submit(client.post, slow.url, timeout=60)
        while len(slow.calls) < 2:
            time.sleep(0.01)
        with pytest.raises(httpx2.PoolTimeout, match=f"2 calls to {slow.host} are open"):
            client.get(slow.url)
        assert client.get(stub.url).status_code == 200


def test_hosts_that_users_choose_add_a_bounded_number_of_series():
    transport = httpx2.MockTransport(lambda _: httpx2.Response(204))
    with Client(transport=transport) as client:
        for number in range(60):
            client.get(f"http://host{number}.test")
    assert (tries("host49.test", 204), tries("host50.test", 204)) == (1, None)
    assert tries("other", 204) == 10


def test_threads_that_come_together_get_one_client():
    blocking._client_of.cache_clear()
    with ThreadPoolExecutor(8) as threads:
        assert len({id(made) for made in list(threads.map(lambda _: client(), range(8)))}) == 1


def test_each_call_has_an_id_of_its_own_that_begins_with_the_requests(send, stub):
    def calls(current):
        request_id.set(current)
        send("POST", stub.url)
        send("POST", stub.url)
        send("POST", stub.url, headers={"X-Request-ID": "mine"})
        return [stub.calls.pop(0).headers["X-Request-ID"] for _ in range(3)]

    first, second, own = copy_context().run(calls, "abc")
    assert first != second and first.startswith("abc.") and second.startswith("abc.")
    assert own == "mine"
    assert len(copy_context().run(calls, "a" * 128)[0]) == 128


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_does_not_use_its_parents_connection(stub):
    with Client(trust_env=False) as held:
        held.get(stub.url)
        child = multiprocessing.get_context("fork").Process(target=held.get, args=[stub.url])
        child.start()
        child.join()
        held.get(stub.url)
    before, childs, after = (call.port for call in stub.calls)
    assert before == after != childs


def get_at_once(kind, count, url, timeout=httpx2.USE_CLIENT_DEFAULT, **options):
    """The statuses, from a new client with those options."""
    if kind is Client:
        with Client(trust_env=False, **options) as made, ThreadPoolExecutor(count) as threads:
            return list(
                threads.map(lambda _: outcome(made.get, url, timeout=timeout), range(count))
            )

    async def gather():
        async with AsyncClient(trust_env=False, **options) as made:
            calls = (made.get(url, timeout=timeout) for _ in range(count))
            return [reply.status_code for reply in await asyncio.gather(*calls)]

    return asyncio.run(gather())


@pytest.mark.parametrize("kind", [Client, AsyncClient])
@pytest.mark.parametrize("through_a_transport", [False, True])
def test_the_callers_limit_on_connections_replaces_ours(kind, through_a_transport, stub):
    all_open = threading.Barrier(300, timeout=30)
    stub.answer = lambda request: (all_open.wait(), request.reply())
    options = {"limits": httpx2.Limits(max_connections=500)}
    if through_a_transport:
        transport = httpx2.HTTPTransport if kind is Client else httpx2.AsyncHTTPTransport
        options = {"transport": transport(**options)}
    assert get_at_once(kind, 300, stub.url, timeout=60, **options) == [200] * 300


@pytest.mark.parametrize("kind", [Client, AsyncClient])
def test_a_call_waits_for_a_slot_for_as_long_as_its_caller_allows(kind, stub, monkeypatch):
    monkeypatch.setattr(call, "CALLS_AT_ONCE", 2)
    stub.answer = lambda request: (time.sleep(0.6), request.reply())
    assert get_at_once(kind, 8, stub.url, timeout=60) == [200] * 8
    assert len({each.port for each in stub.calls}) == 2


def test_the_time_limit_of_a_stream_ends_with_its_headers(stub):
    def late_body(request):
        request.reply(body=b"", Content_Length=4)
        time.sleep(3)
        request.wfile.write(b"late")

    options = {"extensions": {"time_limit": 2}, "timeout": 60}

    def read():
        with Client(trust_env=False) as made, made.stream("GET", stub.url, **options) as reply:
            return reply.read()

    async def aread():
        async with (
            AsyncClient(trust_env=False) as made,
            made.stream("GET", stub.url, **options) as reply,
        ):
            return await reply.aread()

    stub.answer = late_body
    with ThreadPoolExecutor() as threads:
        bodies = [threads.submit(read), threads.submit(asyncio.run, aread())]
    assert [body.result() for body in bodies] == [b"late"] * 2


def connections_to(stub):
    ends = (each.raddr for each in psutil.Process().net_connections())
    return sum(1 for end in ends if end and end.port == stub.server_port)


@pytest.mark.parametrize("run", [asyncio.run, uvloop.run])
def test_a_loop_that_ends_closes_its_client_and_the_next_loads_no_certificates(
    run, stub, monkeypatch
):
    async def get():
        assert (await async_client().get(stub.url, timeout=60)).status_code == 502
        return async_client()

    stub.answer = lambda request: request.reply(502)
    clients = [run(get())]
    monkeypatch.setattr(ssl.SSLContext, "load_verify_locations", None)
    clients += [run(get()) for _ in range(11)]
    assert all(each.is_closed for each in clients)
    assert connections_to(stub) == 0
    assert len(stub.calls) == 13  # twelve calls earn a retry, whichever loops they were on


@pytest.mark.filterwarnings("ignore::ResourceWarning")
def test_a_loop_that_is_only_closed_takes_its_client_with_it(stub):
    async def get():
        await async_client().get(stub.url, timeout=60)
        return weakref.ref(async_client())

    loop = asyncio.new_event_loop()
    made = loop.run_until_complete(get())
    loop.close()
    del loop
    gc.collect()
    assert made() is None and connections_to(stub) == 0
