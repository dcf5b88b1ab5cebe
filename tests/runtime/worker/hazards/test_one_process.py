"""Apps that assume one process, with real libraries: what start-up says, and what `adopt` does."""

import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.support.files import write
from tests.support.projects import QUICK_SYNC, ROOT, generate_uncompiled, locked, run
from tests.support.serving import Serve, wait_for

APPS = Path(__file__).with_name("apps")
NEEDS = {
    "flask": "flask apscheduler flask-limiter",
    "fastapi": "fastapi apscheduler fastapi-utils itsdangerous mcp slowapi typing-inspect",
}
OTHERS = "django django-ratelimit opentelemetry-sdk psycopg[binary,pool] redis schedule sentry-sdk"
MCP_CLIENTS = """
import asyncio, sys
from mcp import ClientSession
from mcp.client.streamable_http import streamable_http_client

async def session(n):
    async with streamable_http_client(sys.argv[1]) as streams, ClientSession(*streams) as client:
        await client.initialize()
        for _ in range(3):
            assert (await client.call_tool("add", {"a": n, "b": 1})).content[0].text == str(n + 1)

async def main():
    print(len(await asyncio.gather(*map(session, range(10)))), "sessions")

asyncio.run(main())
"""


def only(name):
    return pytest.mark.parametrize("framework", [name], indirect=True)


@pytest.fixture
def real(serve, shared_folder):
    folder = shared_folder / "stateful-libraries"
    with locked(f"{folder}.lock"):
        if not (folder / "ready").exists():
            install = ["uv", "pip", "install", "--python", sys.executable, "--target", folder]
            run([*install, *" ".join([*NEEDS.values(), OTHERS]).split()], ROOT)
            (folder / "ready").touch()
    shutil.copytree(APPS, serve.folder, dirs_exist_ok=True)
    serve.environ |= {"PYTHONPATH": str(folder), "LOG_LEVEL": "debug", "WEB_CONCURRENCY": "3"}
    return serve


def warnings_of(serve, setting="WEB_CONCURRENCY=1"):
    wait_for(lambda: serve.logged("serving"))
    assert not serve.logged("cannot check")
    return sorted(x["message"] for x in serve.logged(f": set {setting}") if x["level"] == "warning")


@pytest.mark.threads
def test_start_up_names_each_cause_once_and_shows_no_key(real, framework):
    real.start(APP_MODULE=f"lone_{framework}:app")
    key, scheduler, *others = warnings_of(real)

    keys = {"flask": "SECRET_KEY", "fastapi": "SessionMiddleware's secret_key, jwt_secret"}
    assert f"({keys[framework]})" in key and "replica or a restart" in key
    loops = {"flask": "lone_flask.py", "fastapi": "lone_fastapi.py, fastapi_utils"}
    assert f"(apscheduler, every_hour in {loops[framework]})" in scheduler
    causes = {"flask": ["rate"], "fastapi": ["MCP", "rate"]}
    assert [message.split()[1] for message in others] == causes[framework]
    on_gevent = framework == "flask" and not real.on_threads
    assert ("asyncio.run()" in str(warnings_of(real, "WORKER_MODEL=threads"))) == on_gevent
    stored = [x.readlink() if x.is_symlink() else x.read_bytes() for x in real.temp.rglob("*ards")]
    assert stored and "swordfish" not in f"{stored} {real.log_file.read_text()}"


@pytest.mark.threads
def test_an_app_that_is_fine_gets_no_warning(real, framework):
    real.start(APP_MODULE=f"fine_{framework}:app")
    assert warnings_of(real, "") == []


@pytest.mark.threads
def test_under_preload_only_what_is_still_apart_is_named(real, framework):
    """The key is made once, and a real thread of the import runs only in the master."""
    real.start(APP_MODULE=f"lone_{framework}:app", PRELOAD="true")
    said = " ".join(warnings_of(real))
    assert "rate limiter" in said and "secret key" not in said
    assert ("MCP" in said) == (framework == "fastapi")
    assert ("(apscheduler, every_hour" in said) == (not real.on_threads)


@only("flask")
def test_djangos_key_and_what_it_keeps_in_memory_are_named(real):
    real.start(APP_MODULE="lone_django:app")
    causes = ["InMemoryChannelLayer", "(SECRET_KEY)", "LocMemCache", "store of sessions"]
    assert all(cause in said for cause, said in zip(causes, warnings_of(real), strict=True))


@pytest.fixture
def new(tmp_path, framework):
    project = generate_uncompiled(tmp_path, framework=framework)
    run(QUICK_SYNC, project)
    return project


def adopt(project, files, **environ):
    old = write(project.with_name("old"), files)
    return run([project / ".venv/bin/adopt", old, "app:app"], project, **environ).stdout


@pytest.fixture
def adopted(new, framework, tmp_path):
    files = {
        "app.py": (APPS / f"lone_{framework}.py").read_text(),
        "Pipfile": "[packages]\n" + "".join(f'{x} = "*"\n' for x in NEEDS[framework].split()),
        "gunicorn.conf.py": "workers = 4",
    }
    (folder := tmp_path / "served").mkdir()
    serve = Serve(new, framework, folder)
    serve.folder, serve.said = new, adopt(new, files)
    (new / "runs").unlink(missing_ok=True)
    yield serve.start(APP_MODULE="", WEB_CONCURRENCY="")
    serve.close()


@only("flask")
def test_once_adopted_logins_last_the_job_runs_once_and_the_limit_holds(adopted):
    for words in ("a secret key", "runs a scheduler", "rate limiter", "asyncio.run", "It starts."):
        assert words in adopted.said
    assert "Copied: app.py\n" in adopted.said
    cookie = {"Cookie": adopted.get("/login").headers["Set-Cookie"].partition(";")[0]}
    with ThreadPoolExecutor(10) as pool:
        assert {x.body for x in pool.map(adopted.get, ["/me"] * 30, [cookie] * 30)} == {b"ada"}
        assert [x.status for x in pool.map(adopted.get, ["/limited"] * 30)].count(200) == 3
        assert {x.body for x in pool.map(adopted.get, ["/search"] * 20)} == {b"found"}
    assert len(wait_for(lambda: adopted.lines_of("runs"))) == 1
    assert adopted.logged("keep WEB_CONCURRENCY=1, as otherwise the rate limiter")


@only("fastapi")
def test_once_adopted_mcp_sessions_work(adopted):
    assert "the MCP server keeps each session" in adopted.said and "sticky" in adopted.said
    url = f"http://127.0.0.1:{adopted.port}/mcp"
    assert "10 sessions" in run([".venv/bin/python", "-c", MCP_CLIENTS, url], adopted.folder).stdout


RANDOM_KEY = "import os, flask\napp = flask.Flask('a')\napp.secret_key = {} or os.urandom(9)\n"


@only("flask")
def test_adopt_asks_for_the_key_that_the_app_was_deployed_with_and_keeps_its_workers(new):
    code = RANDOM_KEY.format("os.environ.get('SHOP_SECRET')")
    said = adopt(new, {"app.py": code, ".env": "SHOP_SECRET=swordfish"})
    assert "Set SHOP_SECRET in .env" in said and "It starts" not in said and "fish" not in said
    assert "WEB_CONCURRENCY" not in (new / "pyproject.toml").read_text()


@only("flask")
def test_an_app_that_locks_a_file_as_it_starts_gets_one_worker(new):
    code = "import fcntl\napp = lambda *_: []\nheld = open('lock', 'w')\n"
    said = adopt(new, {"app.py": code + "fcntl.flock(held, fcntl.LOCK_EX | fcntl.LOCK_NB)"})
    assert "Set WEB_CONCURRENCY=1 in pyproject.toml: it starts on one worker but not" in said
    assert "BlockingIOError" in said and "It starts." in said


@only("flask")
def test_adopt_does_not_say_that_it_starts_while_a_setting_overrides_the_fix(new):
    said = adopt(write(new, {".env": "WEB_CONCURRENCY=2"}), {"app.py": RANDOM_KEY.format(None)})
    assert "It cannot work until WEB_CONCURRENCY is 1" in said and "It starts" not in said
