"""What runtime/ overrides in other packages. An override whose original has moved does nothing."""

import subprocess
import sys
from importlib import import_module
from inspect import signature
from unittest.mock import Mock

import pytest
from uvicorn.protocols.http.httptools_impl import RequestResponseCycle

from headroom_runtime.worker.asgi_connection import Connection, Cycle
from tests.support.projects import ROOT

OVERRIDDEN = {
    "gunicorn.workers.ggevent:GeventWorker": "init_process load_wsgi run notify",
    "gunicorn.http.wsgi:Response": "default_headers write write_file should_close",
    "gunicorn.http.unreader:Unreader": "unread take_buffered",
    "gunicorn.glogging:Logger": "setup access",
    "gevent.server:StreamServer": "do_read",
    "gevent.socket:socket": "_wait _read_event _sock",
    "uvicorn_worker:UvicornWorker": "CONFIG_KWARGS _serve",
    "uvicorn.server:Server": "startup on_tick handle_exit shutdown",
    "uvicorn.protocols.http.httptools_impl:HttpToolsProtocol": (
        "on_header on_headers_complete on_response_complete send_400_response retire "
        "_start_asgi_task _should_upgrade"
    ),
    "prometheus_client.mmap_dict:MmapedDict": "read_value",
    "psycopg:Connection": "wait _start_query _get_tx_start_command",
    "psycopg:AsyncConnection": "wait _start_query _get_tx_start_command",
}


@pytest.mark.parametrize(("place", "names"), OVERRIDDEN.items())
def test_the_insides_that_we_build_on_are_still_there(place, names):
    module, name = place.split(":")
    assert set(names.split()) <= set(dir(getattr(import_module(module), name)))


def test_our_cycle_has_all_that_uvicorn_gives_its_own():
    theirs = RequestResponseCycle(*[None] * len(signature(RequestResponseCycle).parameters))
    unused = {"logger", "access_logger"}  # by `run_asgi` and the access log alone
    assert set(vars(theirs)) - set(dir(Cycle(Mock(), keep_alive=True))) == unused


@pytest.mark.parametrize("done", [False, True])
def test_a_task_that_ended_eagerly_is_not_waited_for_at_shutdown(done):
    connection = Mock(tasks=set())
    connection.loop.create_task.return_value.done.return_value = done
    Connection._start_asgi_task(connection, Mock(), Mock())
    assert bool(connection.tasks) != done


@pytest.mark.parametrize(
    ("modules", "forbidden"),
    [
        ("plan settings parsers", "subprocess supervisor gunicorn"),
        ("cli control.launch postgres.settings", "gunicorn gevent uvicorn psycopg sqlalchemy"),
    ],
)
def test_modules_import_nothing_from_further_out(modules, forbidden):
    imports = ", ".join(f"headroom_runtime.{name}" for name in modules.split())
    program = [sys.executable, "-c", f"import sys, {imports}; print(*sys.modules)"]
    loaded = set(subprocess.check_output(program, cwd=ROOT / "runtime", text=True).split())
    assert "headroom_runtime.plan" in loaded
    assert not loaded & set(forbidden.split())
