"""Apps and libraries that are not ours."""

import json
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from headroom_runtime.worker.app.hazards import known
from tests.runtime.postgres.conftest import PASSWORD
from tests.support.files import write
from tests.support.projects import (
    QUICK_SYNC,
    ROOT,
    generate_uncompiled,
    installed,
    libraries,
    run,
)
from tests.support.serving import Serve, wait_for

HERE = Path(__file__).parent
STOCK = "CREATE TABLE stock (id serial, name text UNIQUE, n int); INSERT INTO stock VALUES (0)"


def only(name):
    return pytest.mark.parametrize("framework", [name], indirect=True)


@pytest.fixture(scope="module")
def project(shared_folder, framework):
    return installed(shared_folder, framework)


@pytest.fixture
def libpq(empty):
    place = {"PGHOST": "127.0.0.1", "PGPORT": str(empty.port), "PGDATABASE": empty.name}
    return place | {"PGUSER": "app", "PGPASSWORD": PASSWORD, "DB": ""}


@pytest.fixture
def real(serve, shared_folder, libpq):
    shutil.copy(HERE / "apps/django_site.py", serve.folder)
    serve.environ |= libpq | {"PYTHONPATH": str(libraries(shared_folder))}
    return serve


@pytest.mark.threads
@pytest.mark.either_framework
def test_djangos_routes_are_labelled_and_its_connections_are_bounded_or_warned_of(real, framework):
    app = "django_site:wsgi" if framework == "flask" else "django_site:asgi"
    real.start(APP_MODULE=app, WEB_CONCURRENCY=1)
    backends = {real.get(path).body for path in ["/books/1/", "/api/users/ann/"] * 6}
    assert real.get("/nothing").status == 404
    wait_for(lambda: real.metric("http_request_duration_seconds_count") == 13)
    routes = {each.labels["route"] for each in real.samples("http_request_duration_seconds_count")}
    assert routes == {"/books/<int:id>/", "/api/users/<pk>/", "unmatched"}
    warnings = [line["message"] for line in real.logged("WORKER_MODEL=threads")]
    if real.on_threads:
        assert len(backends) <= 6 and not warnings
    elif framework == "flask":
        assert "CONN_MAX_AGE" in warnings[0] and "`async def`" in warnings[0]
        wait_for(lambda: real.logged("psycopg2 stalls"))  # Django imports it for the first query


@only("flask")
def test_a_launcher_that_imports_ssl_breaks_no_call_and_socket_io_is_warned_of(real, shared_folder):
    code = "import requests, socketio, ssl\nserver = socketio.Server()\n"
    code += "ssl.create_default_context().minimum_version = ssl.TLSVersion.TLSv1_2\n"
    real.release(1, code + "assert hasattr(requests.Session.send, '__wrapped__')")
    silent = {f"OTEL_{kind}_EXPORTER": "none" for kind in ("TRACES", "METRICS", "LOGS")}
    launcher = libraries(shared_folder) / "bin/opentelemetry-instrument"
    real.start(before=[sys.executable, launcher], **silent)
    assert real.get("/work").status == 200
    (warning,) = real.logged("Socket.IO")
    assert warning["message"].endswith("set WEB_CONCURRENCY=1")


@pytest.mark.parametrize(
    ("text", "found"),
    [
        ("psycopg2-binary==2.9", "psycopg2"),
        ("psycopg2\npsycogreen", None),
        ("psycopg[binary]\npymysql\n# import grpc\nCONN_MAX_AGE = 0", None),
        ("mysqlclient>=2", "mysqlclient"),
        ("    import grpc", "gRPC"),
        ("@bp.get('/')\n@login_required\nasync def home():", "`async"),
        ("dj_database_url.config(conn_max_age=600)", "Django's"),
        ("io = SocketIO(app)", "Socket.IO"),
        ("from nicegui import ui", "NiceGUI"),
        ("@app.get('/')\ndef home():\n    a = 1\n\n    return asyncio.run(b(a))", "views"),
        ("@app.get('/')\ndef home():\n    pass\nif __name__:\n    asyncio.run(b())", None),
        ("app.secret_key = os.urandom(24)", "a"),
        ("app.secret_key = os.getenv('KEY') or os.urandom(24)", None),
        ("jobs = BackgroundScheduler()", "every"),
        ("BlockingScheduler().start()", None),
        ("gr.mount_gradio_app(app, demo, '/')", "Gradio"),
        ("app = mcp.streamable_http_app()", "the"),
        ("app = mcp.streamable_http_app(stateless_http=True)", None),
        ("from slowapi import Limiter\nLimiter(storage_uri='memory://')", "the"),
        ("from slowapi import Limiter\nLimiter(storage_uri=REDIS_URL)", None),
    ],
)
def test_what_is_recognised_in_an_app_that_has_not_run(text, found):
    harms = [each.harm.split()[0] for each in known.in_text(known.HAZARDS, text)]
    assert harms == [found] * bool(found)


@pytest.mark.either_framework
def test_an_existing_app_gets_from_adopt_to_a_capacity_with_no_edit(
    tmp_path, framework, empty, libpq
):
    empty.query(STOCK)
    project = generate_uncompiled(tmp_path, framework=framework)
    run(QUICK_SYNC, project)
    folder = HERE / "existing/stock" if framework == "flask" else ROOT / "tests/loadtest/apis"
    app = "app:app" if framework == "flask" else "tracker:app"
    # The tracker keeps its data in memory.
    environ = libpq | ({"WEB_CONCURRENCY": "1"} if framework == "fastapi" else {})
    assert (
        "It starts." in run([project / ".venv/bin/adopt", folder, app], project, **environ).stdout
    )

    # Installing the load tool is tested elsewhere.
    make = ["make", "-o", "install-loadtest", f"HEADROOM={Path(sys.executable).parent}/headroom"]
    said = run([*make, "scenario", "ARGS=--writes"], project, **environ).stdout
    assert "Left out" not in said and "run `make find`" in said
    search = "--rate 20 --max-rate 20 --duration 3s --warmup 0s --p99 5s --json found.json"
    run([*make, "find", f"ARGS={search}"], project, **environ)

    found = json.loads((project / "found.json").read_text())
    assert (found["verdict"], found["failures"]) == ("pass", 0)
    assert len(found["routes"]) >= 4
    if framework == "flask":
        assert_overlapping_requests_succeed(project, tmp_path, libpq)
    ruff = [sys.executable, "-m", "ruff", "check", "loadtest/locustfile.py"]
    assert subprocess.run(ruff, cwd=project).returncode == 0


def test_migrations_and_queries_work_on_an_apps_older_alembic_and_sqlalchemy(tmp_path):
    project = generate_uncompiled(tmp_path, framework="flask", database="postgres")
    run(QUICK_SYNC, project)
    pins = "alembic==1.16.5\nsqlalchemy==2.0.30"
    old = write(tmp_path / "old", {"app.py": "import flask\napp = flask.Flask(__name__)"})
    adopt = [project / ".venv/bin/adopt", old, "app:app"]
    for pin in ("alembic==1.13.1", "sqlalchemy==1.4.54"):
        write(old, {"requirements.txt": pin})
        refusal = run(adopt, project, check=False)
        assert refusal.returncode == 2 and "raise that pin" in refusal.stdout

    write(old, {"requirements.txt": pins})
    run(adopt, project)

    migrate = [".venv/bin/python", "-m", "headroom_runtime.postgres", "--scratch"]
    assert "up to date" in run([*migrate, ".venv/bin/migrate"], project).stdout
    run(["make", "test"], project)
    assert set(pins.split()) <= set(run(["uv", "pip", "freeze"], project).stdout.split())


def assert_overlapping_requests_succeed(project, tmp_path, libpq):
    (tmp_path / "served").mkdir()
    serve = Serve(project, "flask", tmp_path / "served")
    serve.folder = project
    try:
        serve.start(APP_MODULE="", WEB_CONCURRENCY=1, **libpq)
        with ThreadPoolExecutor(20) as pool:
            replies = [*pool.map(serve.post, ["/products/0/buy"] * 12, [b""] * 12)]
            replies += pool.map(serve.get, ["/search?q=a"] * 20)
        assert {reply.status for reply in replies} == {200}
    finally:
        serve.close()
