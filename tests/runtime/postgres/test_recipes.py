"""docs/recipes.md, applied to a new service as it is printed."""

import gzip
import json
import re
import signal
import subprocess

import pytest

from benchmarks.stacks import free_port
from tests.support.containers import edit
from tests.support.projects import ENVIRON, ROOT, generate_uncompiled, run
from tests.support.serving import Serve, wait_for
from tests.support.stubs import Collector, Stub
from tests.support.tools import need

TOKENS = """
import json, time, jwt
from cryptography.hazmat.primitives.asymmetric.rsa import generate_private_key
key, forged = (generate_private_key(65537, 2048) for _ in range(2))
def token(key, **more):
    claims = {"sub": "ada", "iss": "us", "aud": "shop", "exp": time.time() + 600, **more}
    signer = jwt.PyJWK(jwt.algorithms.RSAAlgorithm.to_jwk(key, True))
    return jwt.encode(claims, signer, "RS256", {"kid": "1"})
public = jwt.algorithms.RSAAlgorithm.to_jwk(key.public_key(), True) | {"kid": "1"}
bad = [token(forged), token(key, exp=1), token(key, aud="other"), "nonsense"]
print(json.dumps([{"keys": [public]}, token(key), bad]))
"""
# As a user would write them. Each runs twice, as every test has an app, and a loop, of its own.
OWN_TESTS = """
import pytest

@pytest.mark.parametrize("turn", [1, 2])
def test_the_recipes(client, database, turn):
    job = client.post("/orders/7/receipt").json()["job"]
    saved = database.execute("SELECT args FROM queue.procrastinate_jobs WHERE id = %s", [job])
    assert saved.fetchall() == [({"order": 7},)]
    assert client.post("/visits").json() == {"visits": turn}
    assert client.get("/me").status_code == 401
"""


def follow_the_page(project, framework):
    blocks = re.findall(r"(?ms)^```(\w+)\n(.*?)^```", (ROOT / "docs/recipes.md").read_text())
    for language, text in blocks:
        if language == "sh":
            run(["sh", "-ec", text], project, UV_NO_SYNC="1")
        elif language == "diff":
            subprocess.run(["git", "apply"], input=text.encode(), cwd=project, check=True)
        else:
            name, only_on, code = re.fullmatch(
                r"(?s)# ([\w/.]+)(?:, on (\w+))?\n(.*)", text
            ).groups()
            if (only_on or framework).lower() == framework:
                path = project / name
                path.write_text(code + ("\n" + path.read_text() if path.exists() else ""))
    app = project / "src/shop/app.py"
    edit(app, "books, example", "books, example, me, orders, visits")
    line = re.search(r".*\(example.routes\)\n", app.read_text())[0]
    edit(
        app,
        line,
        "".join(line.replace("example", n) for n in ("example", "me", "orders", "visits")),
    )


@pytest.fixture(scope="module")
def project(tmp_path_factory, framework):
    folder = tmp_path_factory.mktemp("recipes")
    project = generate_uncompiled(folder, framework=framework, database="postgres")
    follow_the_page(project, framework)
    run(["uv", "sync", "--quiet"], project)
    return project


def test_make_test_runs_the_tests_of_a_service_with_every_recipe(project):
    need("redis-server")
    (project / "tests/test_recipes.py").write_text(OWN_TESTS)
    printed = run(["make", "test", f"REDIS_PORT={free_port()}"], project).stdout
    assert "tests/test_recipes.py .." in printed


def test_every_recipe_works(project, framework, postgres, tmp_path):
    need("redis-server")
    run([project / ".venv/bin/ruff", "check", "--quiet", "src", "migrations"], project)
    run([project / ".venv/bin/alembic", "check"], project, DATABASE_URL=postgres.url())
    keys, good, bad = json.loads(run([project / ".venv/bin/python", "-c", TOKENS], project).stdout)
    serve = Serve(project, framework, tmp_path)
    serve.program = "make"
    with (
        Stub(lambda request: request.reply(body=json.dumps(keys).encode())) as provider,
        Stub() as sentry,
        Collector() as collector,
    ):
        settings = {
            "APP_MODULE": "",
            "WEB_CONCURRENCY": "1",
            "DATABASE_URL": postgres.url(),
            "REDIS_PORT": str(free_port()),
            "JWKS_URL": provider.url,
            "TOKEN_ISSUER": "us",
            "TOKEN_AUDIENCE": "shop",
            "SENTRY_DSN": f"http://key@{sentry.host}/1",
            "OTEL_EXPORTER_OTLP_ENDPOINT": collector.url,
        }
        try:
            serve.start("--directory", project, "serve", **settings)
            assert [serve.post("/visits", b"").json()["visits"] for _ in range(2)] == [1, 2]

            def me(token):
                return serve.get("/me", {"Authorization": f"Bearer {token}"})

            assert me(good).json() == {"user": "ada"}
            for refusal in (serve.get("/me"), *map(me, bad)):
                assert (refusal.status, refusal.headers["WWW-Authenticate"]) == (401, "Bearer")

            assert serve.post("/orders/7/receipt", b"", {"X-Tenant": 'a"b' * 99}).status == 200
            (line,) = wait_for(lambda: serve.logged("/orders/7/receipt"))
            assert line["tenant"] == ('a"b' * 99)[:40]

            postgres.query("DROP TABLE books CASCADE")
            assert serve.get("/books", {"X-Request-ID": "the-crash"}).status == 500
            tag = b'"request_id":"the-crash"'
            wait_for(lambda: any(tag in gzip.decompress(call.body) for call in sentry.calls))
        finally:
            serve.close()
        assert "INCRBY" in {span.name for span in collector.spans()}

    command, environ = [".venv/bin/job", "shop.tasks:work"], {"DATABASE_URL": postgres.url()}
    place = {"cwd": project, "env": ENVIRON | environ}
    with subprocess.Popen(command, **place, stdout=subprocess.PIPE, text=True) as worker:
        try:
            assert any("sent the receipt for order 7" in line for line in worker.stdout)
        finally:
            worker.send_signal(signal.SIGTERM)
        worker.stdout.read()
    assert worker.returncode == 0
    assert not postgres.query("SELECT id FROM queue.procrastinate_jobs WHERE args ? 'order'")
