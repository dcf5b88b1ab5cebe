"""What runtime/ overrides in other packages. An override whose original has moved does nothing."""

import subprocess
import sys
from importlib import import_module
from inspect import getsource, signature
from unittest.mock import Mock

import httpx2
import pytest
from fastapi import FastAPI
from gunicorn.http.wsgi import Response
from prometheus_client.mmap_dict import MmapedDict
from psycopg import BaseConnection
from pydantic_settings import BaseSettings, EnvSettingsSource
from sqlalchemy.orm import Session
from uvicorn.protocols.http.httptools_impl import RequestResponseCycle

from headroom_runtime.worker.asgi.http.connection import Connection, Cycle
from tests.support.projects import ROOT

OVERRIDDEN = {
    "asyncio:tasks": "_leave_task",
    "concurrent.futures.thread:threading": "_shutdown",
    "multiprocessing.pool:util": "_exit_function",
    "multiprocessing.process:BaseProcess": "run",
    "dotenv.main:DotEnv": "parse",
    "dotenv:parser": "Binding parse_stream",
    "dotenv:variables": "Variable parse_variables",
    "fastapi:routing": "iter_route_contexts",
    "gunicorn.workers.ggevent:GeventWorker": "init_process init_signals load_wsgi run",
    "gunicorn.http.wsgi:Response": (
        "start_response default_headers send_headers write close should_close"
    ),
    "gunicorn.http.unreader:Unreader": "unread take_buffered",
    "gunicorn.glogging:Logger": "setup access",
    "gevent.server:StreamServer": "do_read do_handle",
    "gevent.socket:socket": "_sock",
    "gevent:hub": "set_hub set_loop",
    "gevent.hub:Hub": "SYSTEM_ERROR print_exception",
    "uvicorn_worker:UvicornWorker": "CONFIG_KWARGS run",
    "uvicorn.server:Server": "startup on_tick handle_exit shutdown",
    "uvicorn.protocols.http.httptools_impl:HttpToolsProtocol": (
        "on_header on_headers_complete on_response_complete send_400_response retire "
        "on_message_complete _start_asgi_task _should_upgrade"
    ),
    "uvicorn.lifespan.on:LifespanOn": "main",
    "prometheus_client:values": "MmapedDict",
    "prometheus_client.mmap_dict:MmapedDict": "read_value write_value close",
    "psycopg:BaseConnection": "_start_query _commit_gen _rollback_gen _get_tx_start_command"
    " _exec_command",
    "psycopg:Connection": "wait",
    "psycopg:AsyncConnection": "wait",
    "sqlalchemy:Engine": "_has_events",
    "sqlalchemy:QueuePool": "_queue_class",
}


@pytest.mark.parametrize(("place", "names"), OVERRIDDEN.items())
def test_the_insides_that_we_build_on_are_still_there(place, names):
    module, name = place.split(":")
    assert set(names.split()) <= set(dir(getattr(import_module(module), name)))


def test_the_private_attributes_that_we_read_are_still_set(tmp_path):
    assert {"_positions", "_m"} <= set(vars(MmapedDict(tmp_path / "counter.db")))
    assert "_omits_body" in vars(Response(None, None, None))
    options = {"_autocommit", "_isolation_level", "_read_only", "_deferrable", "_begin_statement"}
    assert options | {"_num_transactions", "_tpc", "_pipeline"} <= set(vars(BaseConnection(Mock())))
    assert "parent_listeners" in dir(Session().dispatch.after_begin)
    for client in (httpx2.Client(), httpx2.AsyncClient()):
        assert "_mounts" in vars(client)
        assert {"_connections", "_requests"} <= set(vars(client._transport._pool))
    assert "env_vars" in vars(EnvSettingsSource(BaseSettings))


def test_fastapi_still_has_the_keys_of_its_scope_that_we_use():
    source = getsource(import_module("fastapi.routing")) + getsource(FastAPI)
    assert '"effective_route_context"' in source and '"fastapi.telemetry" in scope' in source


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


DEVELOPMENT_TOOLS = " ".join(
    f"headroom_runtime.{name}"
    for name in ("adopt", "adoption", "vendoring", "trial", "source_watch", "control.debug")
)


@pytest.mark.parametrize(
    ("modules", "forbidden"),
    [
        ("plan settings parsers", "subprocess supervisor gunicorn"),
        ("cli control.launch postgres.settings", "gunicorn gevent uvicorn psycopg sqlalchemy"),
        ("cli control.launch control.job", DEVELOPMENT_TOOLS),
    ],
)
def test_modules_import_nothing_from_further_out(modules, forbidden):
    imports = ", ".join(f"headroom_runtime.{name}" for name in modules.split())
    program = [sys.executable, "-c", f"import sys, {imports}; print(*sys.modules)"]
    loaded = set(subprocess.check_output(program, cwd=ROOT / "runtime", text=True).split())
    assert "headroom_runtime.config.plan" in loaded
    assert not loaded & set(forbidden.split())
