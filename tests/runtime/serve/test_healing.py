"""After a fault the instance heals, or exits 1 with the cause. It never stays up and broken."""

import fcntl
import os
import shutil
import signal
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress

import psutil
import pytest

from tests.support.projects import run
from tests.support.serving import wait_for
from tests.support.traffic import Traffic

either_framework = pytest.mark.parametrize("framework", ["flask"], indirect=True)


def run_folder(serve):
    return next(serve.temp.glob("headroom-*"))


def assert_all_works(serve):
    before = serve.metric("http_request_duration_seconds_count")
    assert serve.post("/upload", b"x" * 2**20).json() == {"size": 2**20}
    wait_for(lambda: serve.metric("http_request_duration_seconds_count") == before + 1)
    serve.reload()
    assert serve.get("/work").status == 200


@either_framework
def test_systemd_tmpfiles_cleans_round_the_run_folder(serve):
    serve.start().get("/work")
    (serve.temp / "litter").touch()
    (serve.folder / "clean.conf").write_text(f"d {serve.temp} - - - 1s\n")
    time.sleep(1.5)
    run(["systemd-tmpfiles", "--clean", serve.folder / "clean.conf"], serve.folder)
    assert not (serve.temp / "litter").exists()
    assert_all_works(serve)
    assert {line["level"] for line in serve.logs()} == {"info"}


@pytest.mark.parametrize(
    ("framework", "name"),
    [("flask", ""), ("fastapi", ""), ("flask", "tmp-body"), ("fastapi", "live")],
    indirect=["framework"],
)
@pytest.mark.either_framework
def test_a_deleted_run_folder_ends_serve_with_the_cause_once_requests_are_done(serve, name):
    doomed = run_folder(serve.start(DRAIN_DELAY="60s")) / name
    wait_for(lambda: serve.logged('"serving '))
    with ThreadPoolExecutor() as pool:
        reply = pool.submit(serve.post, "/work?wait=2", b"1")
        wait_for(lambda: serve.lines_of("posts"))
        run(["rm", "-rf", doomed], serve.folder)
        assert serve.process.wait(30) == 1
    assert reply.result().status == 200
    last = serve.logs()[-1]
    assert last["level"] == "critical" and "has been deleted" in last["message"]
    assert str(doomed) in last["message"]
    assert not serve.leftovers()


@pytest.mark.either_framework
def test_a_worker_whose_socket_is_deleted_is_replaced(serve):
    socket_file = run_folder(serve.start()) / "live/0.sock"
    with Traffic(serve.port) as traffic:
        socket_file.unlink()
        wait_for(lambda: socket_file.is_socket() and not socket_file.is_symlink())
    assert traffic.failures == []


@pytest.fixture
def small_tmpdir(serve):
    if os.geteuid():
        pytest.skip("needs root")
    run(["mount", "-t", "tmpfs", "-o", "size=8m", "tmpfs", serve.temp], serve.folder)
    yield serve.temp
    if serve.process.poll() is None:
        serve.stop()
    run(["umount", "--lazy", serve.temp], serve.folder)


@pytest.mark.either_framework
def test_a_full_tmpdir_refuses_uploads_and_all_else_works(serve, framework, small_tmpdir):
    serve.start(APP_MODULE=f"{framework}_harm:app", MAX_BODY_SIZE="1g")
    with ExitStack() as uploads, ThreadPoolExecutor() as pool:
        # The last of these overflows, and frees what it had. The file takes that too.
        for size in (2**22, 2**21, 2**22):
            upload = uploads.enter_context(socket.create_connection(("127.0.0.1", serve.port)))
            head = b"POST /upload HTTP/1.1\r\nHost: x\r\nContent-Length: 99999999\r\n\r\n"
            with suppress(OSError):
                upload.sendall(head + bytes(size))
        assert upload.recv(99).startswith(b"HTTP/1.1 500")
        upload.close()
        filler = uploads.enter_context((small_tmpdir / "filler").open("wb", 0))

        def fill():
            with suppress(OSError):
                filler.write(bytes(2**23))
            return shutil.disk_usage(small_tmpdir).free == 0

        time.sleep(0.5)
        wait_for(fill)
        workers = serve.family("gunicorn")
        refused = serve.post("/upload", b"x" * 2**20)
        assert refused.status == 500 and "cannot be stored" in refused.json()["detail"]
        assert serve.get("/v1/items/1").status == serve.get("/do/count").status == 200
        wait_for(lambda: serve.metric("http_request_duration_seconds_count") == 2)
        assert serve.family("gunicorn") == workers
        wait_for(lambda: serve.logged("cannot be stored in TMPDIR: No space left"))
        serve.reload()
        wait_for(fill)
        in_flight = pool.submit(serve.post, "/work?wait=2", b"1")
        wait_for(lambda: serve.lines_of("posts"))
        serve.process.terminate()
        assert in_flight.result().status == 200
    assert serve.process.wait(40) == 0


@either_framework
def test_a_tmpdir_that_is_full_at_the_start_is_one_sentence_and_exit_2(serve, small_tmpdir):
    (small_tmpdir / "filler").write_bytes(bytes(2**23))
    status, output = serve.finish()
    assert (status, output) == (
        2,
        f"serve: TMPDIR: cannot write in {small_tmpdir} (No space left on device)\n",
    )


@either_framework
def test_the_places_that_a_killed_nginx_worker_held_are_freed(serve):
    route = "location /work { set $route work; limit_conn per_route 4; include app.conf; }"
    (serve.folder / "nginx/custom/work.conf").write_text(route)
    serve.start(MAX_IN_FLIGHT=4, APP_CPUS=1)
    for number, fatal in enumerate([signal.SIGKILL, signal.SIGTERM, signal.SIGKILL], 1):
        with ThreadPoolExecutor() as pool:
            for _ in range(4):
                pool.submit(serve.post, "/work?wait=4", b"1")  # a handler counts until it ends
            wait_for(lambda number=number: len(serve.lines_of("posts")) == 4 * number)
            assert serve.get("/echo/x").status == 503
            serve.family("nginx")[1].send_signal(fatal)
        wait_for(lambda: serve.get("/work").status == 200, 15)
        assert len(serve.logged("an nginx worker died")) == number
        wait_for(lambda: len(serve.family("nginx")) == 2)


@either_framework
def test_if_nginx_cannot_then_be_reloaded_serve_exits_1_with_the_cause(serve):
    serve.start()
    wait_for(lambda: len(serve.family("nginx")) > 1)
    (serve.folder / "nginx/custom/typo.conf").write_text("locaton /x {}\n")
    serve.family("nginx")[1].kill()
    assert serve.process.wait(30) == 1
    assert "locaton" in serve.logs()[-1]["message"]


@either_framework
def test_a_supervisord_that_does_not_answer_ends_serve_with_exit_1(serve):
    serve.start().family("nginx")[0].parent().suspend()
    assert serve.process.wait(60) == 1
    assert "supervisord does not answer" in serve.logs()[-1]["message"]
    assert not serve.leftovers()


@pytest.mark.either_framework
def test_sigterm_to_every_process_lets_handlers_end_and_says_what_was_lost(serve):
    serve.start()
    with ThreadPoolExecutor() as pool:
        pool.submit(serve.post, "/work?wait=2", b"1")
        wait_for(lambda: serve.lines_of("posts"))
        for process in serve.tree():
            with suppress(psutil.NoSuchProcess):  # it ended with one that was signalled before
                process.terminate()
        assert serve.process.wait(30) == 0
    assert serve.logged("send the signal to `serve` alone")
    assert len(serve.lines_of("shutdowns")) == 2
    assert not serve.leftovers()


@either_framework
def test_one_failed_start_is_forgotten_after_a_good_one(serve):
    _, first, _ = serve.start().family("gunicorn")
    serve.release(2, "raise ValueError('for now')")
    first.kill()
    wait_for(lambda: serve.logged("for now"))
    serve.release(3, "import time; time.sleep(2)")
    wait_for(lambda: serve.get("/work").json()["version"] == 3)
    for worker in serve.family("gunicorn")[1:]:
        worker.kill()
    assert serve.get("/work").status in (200, 503)  # it waits for a new worker
    wait_for(lambda: serve.get("/work").status == 200)


@either_framework
def test_the_relay_keeps_up_behind_a_small_pipe(serve):
    """Counted in sleeps, not in seconds: each long one would let only one pipeful through."""
    pipe = os.open(run_folder(serve.start()) / "log.fifo", os.O_WRONLY)
    fcntl.fcntl(pipe, fcntl.F_SETPIPE_SZ, 8192)
    line = b'{"message":"%b"}\n' % (b"x" * 4000)
    with ThreadPoolExecutor() as pool:  # at one pipeful in 50 ms, these would take 250 s
        pool.submit(lambda: [os.write(pipe, line) for _ in range(10_000)]).result(120)
    os.close(pipe)
    assert serve.stop() == 0
    serve.log_file.write_text("")
