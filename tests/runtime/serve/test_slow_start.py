"""A start that hangs says where, and ends."""

import signal
import time

import pytest

from tests.support.serving import wait_for

HANG = "import time\ndef hang_here():\n    open('hanging', 'w')\n    time.sleep(3600)\nhang_here()"
HANG_IN_C = "import ctypes\ndef hang_here():\n    ctypes.PyDLL(None).sleep(3600)\nhang_here()"
HANG_IN_LIFESPAN = """
import asyncio, contextlib, fastapi
async def hang_here():
    await asyncio.sleep(3600)
@contextlib.asynccontextmanager
async def lifespan(_):
    await hang_here()
    yield
app = fastapi.FastAPI(lifespan=lifespan)
"""


@pytest.mark.either_framework
def test_it_says_where_it_is_every_30_s_and_ends_at_the_timeout(serve):
    serve.release(1, HANG)
    assert serve.finish(START_TIMEOUT="31s", WEB_CONCURRENCY=1)[0] == 1
    (waiting,) = serve.logged("still starting after 30 s")
    (ending,) = serve.logged("the app did not start")
    assert "in hang_here" in waiting["stack"] and "in hang_here" in ending["stack"]
    assert serve.logs()[-1]["message"].endswith("START_TIMEOUT (31 s) is over")
    assert not serve.leftovers()


@pytest.mark.parametrize(
    ("framework", "code", "app"),
    [
        ("flask", HANG_IN_C, "flask_app:app"),
        ("fastapi", HANG_IN_C, "fastapi_app:app"),
        ("fastapi", HANG_IN_LIFESPAN, "release:app"),
    ],
    ids=["flask in C", "fastapi in C", "lifespan"],
    indirect=["framework"],
)
def test_a_hang_of_another_kind_is_placed_too(serve, code, app):
    serve.release(1, code)
    assert serve.finish(START_TIMEOUT="8s", WEB_CONCURRENCY=1, APP_MODULE=app)[0] == 1
    assert serve.logged("in hang_here")


@pytest.mark.parametrize("framework", ["flask"], indirect=True)
def test_a_hang_in_gunicorns_own_configuration_ends_too(serve):
    with (serve.folder / "runtime/gunicorn.conf.py").open("a") as file:
        file.write(HANG)
    assert serve.finish(START_TIMEOUT="1s")[0] == 1
    assert serve.logs()[-1]["message"].endswith("START_TIMEOUT (1 s) is over")


@pytest.mark.either_framework
def test_a_hung_reload_is_abandoned_by_the_next_or_at_the_timeout(serve):
    serve.start(START_TIMEOUT="12s", WEB_CONCURRENCY=1).release(2, HANG)
    serve.process.send_signal(signal.SIGHUP)
    wait_for((serve.folder / "hanging").exists)
    serve.release(3)
    serve.reload()
    assert serve.get("/work").json()["version"] == 3
    assert not serve.logged("START_TIMEOUT")

    serve.release(4, HANG)
    serve.reload("reload failed")
    assert "in hang_here" in wait_for(lambda: serve.logged("START_TIMEOUT"))[0]["stack"]
    assert serve.get("/work").json()["version"] == 3
    wait_for(lambda: len(serve.family("gunicorn")) == 2)


@pytest.mark.parametrize("framework", ["flask"], indirect=True)
def test_a_hung_first_start_is_abandoned_by_a_sighup(serve):
    serve.release(1, HANG)
    serve.launch()
    wait_for((serve.folder / "hanging").exists)
    serve.release(2)
    serve.process.send_signal(signal.SIGHUP)
    wait_for(serve.is_up)
    assert serve.get("/work").json()["version"] == 2


@pytest.mark.parametrize("framework", ["flask"], indirect=True)
def test_a_sighup_while_serve_imports_its_own_code_does_no_harm(serve):
    slow = serve.folder / "slow/sitecustomize.py"
    slow.parent.mkdir()
    slow.write_text(
        "import os, signal, sys\n"
        "def hang_up(event, details):\n"
        "    if event == 'import' and details[0] == 'dotenv' and sys.argv[0].endswith('serve'):\n"
        "        open(__file__ + '.sent', 'w').close()\n"
        "        os.kill(os.getpid(), signal.SIGHUP)\n"
        "sys.addaudithook(hang_up)\n"
    )
    assert serve.start(PYTHONPATH=slow.parent).get("/work").status == 200
    assert slow.with_suffix(".py.sent").exists()
    time.sleep(1)
    assert not serve.logged("reloading")
