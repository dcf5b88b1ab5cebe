import json
import re
import time
from contextlib import ExitStack

import pytest

from tests.support.containers import (
    ONLINE,
    build,
    docker,
    edit,
    inspect,
    make_image,
    requests_logged,
)
from tests.support.files import wheel, write
from tests.support.projects import ROOT, copy_repository, git, run
from tests.support.releases import eventually
from tests.support.remote_traffic import EXAMPLES, RemoteTraffic

both = pytest.mark.parametrize("answers", ["flask-none", "fastapi-postgres"])
STRICT = ["--read-only", "--tmpfs=/tmp", "--cap-drop=ALL", "--security-opt=no-new-privileges"]


def shell(image, script):
    return docker("run", "--rm", "--network=none", image, "sh", "-ec", script)


def assert_only_what_serves(image):
    package = "python -c 'import headroom_runtime as r; print(r.__path__[0])'"
    paths = shell(image, f"cd $({package}); find . -type f").split()
    assert "./serve/cli.py" in paths
    tools = r"\./(control|tooling|vendoring)/.*|.*/(__main__|trial|development|local)\..*"
    assert not [path for path in paths if re.fullmatch(tools, path)]
    assert shell(image, "find /app /opt -type d -name headroom_runtime | wc -l") == "1"


@pytest.fixture
def start():
    with ExitStack() as cleanup:

        def start(image, *flags, command=()):
            # The examples never connect, and a service must start while its database is away.
            flags += ("--env=DATABASE_URL=postgresql://app@127.0.0.1/app", "--health-interval=1s")
            container = docker("run", "--detach", "--network=none", *flags, image, *command)
            cleanup.callback(docker, "rm", "--force", container)

            def healthy():
                state = inspect(container)["State"]
                assert state["Running"], run(["docker", "logs", container], ".").stdout
                return state["Health"]["Status"] == "healthy"

            eventually(healthy, "the health check")
            return container

        yield start


@both
def test_it_is_not_root_and_holds_bytecode_but_no_tools(built, answers):
    image = built(*answers.split("-")).image
    assert shell(image, "id -u") == "10001"
    tools = "nginx gcc cc make uv wrk locust headroom pytest adopt git"
    assert shell(image, f"for t in {tools}; do command -v $t || true; done") == "/usr/sbin/nginx"
    assert not shell(image, "find /app /opt -writable ! -type l ! -name .lock")  # uv's
    assert_only_what_serves(image)
    imports = (
        "import shop.app, headroom_runtime.serve.cli, gunicorn.arbiter, supervisor.supervisord"
    )
    uncompiled = "[c for m in list(sys.modules.values()) if (c := vars(m).get('__cached__'))"
    uncompiled += " and not os.path.exists(c)]"
    assert shell(image, f'python -c "{imports}, os, sys; print({uncompiled})"') == "[]"


@both
def test_as_any_user_on_one_cpu_it_has_three_workers_and_stop_loses_nothing(built, start, answers):
    image = built(*answers.split("-")).image
    container = start(image, *STRICT, "--user=54321:0", "--cpus=1")
    assert "/bin/serve\0" in docker("exec", container, "cat", "/proc/1/cmdline")
    assert json.loads(docker("logs", container).splitlines()[0])["workers"] == 3
    assert docker("top", container).count(" -m gunicorn ") == 1 + 3

    beside = ["docker", "run", "--rm", "-i", "--no-healthcheck", f"--network=container:{container}"]
    requests = [*EXAMPLES, ("GET", "/examples/wait?ms=1000", None)]
    with RemoteTraffic([*beside, image], "127.0.0.1:8000", requests) as traffic:
        began = time.time()
        docker("stop", "--time=40", container)
        traffic.let_run()
    assert inspect(container)["State"]["ExitCode"] == 0
    # With no other replica, new connections fail once the port closes. No other request may.
    assert traffic.failures
    for failure in traffic.failures:
        assert failure["ended"] > began and failure["error"].startswith(("Connection", "Remote"))
    # nginx logs every request that it has read, so none was taken and then dropped.
    assert requests_logged(docker("logs", container)) == sum(traffic.answered.values())
    assert not [f for f in traffic.failures if f["sent"] < began]


def test_the_health_check_follows_the_port_and_tls_and_can_fail(built, start):
    image = built("flask", "none").image
    openssl = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=shop -keyout /tmp/k -out /tmp/c"
    container = start(
        image,
        "--env=PORT=8443",
        "--env=TLS_CERT_FILE=/tmp/c",
        "--env=TLS_KEY_FILE=/tmp/k",
        command=["sh", "-c", f"{openssl} && exec serve"],
    )
    check = inspect(image)["Config"]["Healthcheck"]["Test"][1:]
    assert run(["docker", "exec", "--env=PORT=8000", container, *check], ".", False).returncode == 1


def test_a_change_to_the_code_keeps_the_dependencies_and_no_env_file_gets_in(built, tmp_path):
    service = built("flask", "none")
    project = service.copy(tmp_path)
    edit(project / "src/shop/settings.py", '"Hello"', '"Good day"')
    names = [".env", ".env.production", "src/shop/.env", "src/prod.env", "key.pem"]
    names += ["nginx/custom/tls.key", "src/shop/credentials.json", "src/shop/db.sqlite3"]
    for name in names:
        (project / name).write_text("PASSWORD=swordfish")
    (project / "src/shop/settings.py").chmod(0o600)  # as under umask 077
    image = build(project)

    assert shell(image, "grep -rlE 'swordfish|Good day' /app --exclude=*.pyc").split() == [
        "/app/src/shop/settings.py"
    ]
    # A second install would differ in its files' times, and so in its digest.
    before, after = (inspect(name)["RootFS"]["Layers"] for name in (service.image, image))
    assert before[:-2] == after[:-2] and before[-1] != after[-1]


def test_a_private_key_under_any_name_stops_the_build(built, tmp_path):
    project = built("flask", "none").copy(tmp_path)
    run(["openssl", "genpkey", "-algorithm", "ed25519", "-out", "nginx/custom/site"], project)
    _, refusal = make_image(project, check=False)
    assert refusal.returncode != 0 and "/app/nginx/custom/site" in refusal.stdout


@pytest.mark.thorough
def test_an_adopted_apps_own_index_gets_in_and_its_database_does_not(built, tmp_path):
    project = built("flask", "none").copy(tmp_path)
    files = {"app.py": "app = lambda *_: []", "data/orders": "SQLite format 3\0"}
    old = write(tmp_path / "old", files | {"requirements.txt": "--extra-index-url ./index\nsix"})
    wheel(old / "index/six", "six", "1.17.0")
    run(["uv", "run", "--no-dev", "--no-compile-bytecode", "adopt", old, "app:app"], project)
    check = "test ! -e data/orders; python -c 'import six; print(six.PRIVATE)'"
    assert shell(build(project), check) == "six"


@pytest.mark.thorough
def test_a_lock_file_is_obeyed_and_a_stale_one_stops_the_build(built, tmp_path):
    service = built("flask", "none")
    version = "python -c \"import importlib.metadata as m; print(m.version('flask'))\""
    assert not (service.project / "uv.lock").exists()
    project = service.copy(tmp_path)
    run(["uv", "lock", "--upgrade-package", "flask==3.1.0"], project)
    assert shell(build(project), version) == "3.1.0" != shell(service.image, version)

    edit(project / "pyproject.toml", '"flask>=3.1"', '"flask>3.1"')
    _, refusal = make_image(project, check=False)
    assert refusal.returncode != 0 and "uv lock" in refusal.stdout


@pytest.mark.thorough
def test_an_adopted_apps_code_templates_and_static_files_get_in(built, start, tmp_path):
    project = built("flask", "none").copy(tmp_path)
    old = ROOT / "tests/runtime/control/adoption/existing_apps/flask"
    run(["uv", "run", "--no-dev", "--no-compile-bytecode", "adopt", old, "app:app"], project)
    container = start(build(project), *STRICT, "--env=WEB_CONCURRENCY=1")
    get = "import sys, urllib.request as r; print(r.urlopen(sys.argv[1]).read())"
    for path, text in {"": "site.css", "static/site.css": "teal", "notes/2": "0.5"}.items():
        url = f"http://127.0.0.1:8000/{path}"
        assert text in docker("exec", container, "python", "-c", get, url)


@pytest.mark.thorough
@pytest.mark.parametrize("target", ["image", "load-image"])
def test_after_unvendor_it_is_built_from_a_repository_that_the_build_cannot_reach(
    built, start, tmp_path, target
):
    template = copy_repository(tmp_path / "template")
    project = built("flask", "none").copy(tmp_path)
    edit(project / "pyproject.toml", "compile-bytecode = true", "compile-bytecode = false")
    ref = git(template, "rev-parse", "HEAD").strip()
    run(["make", "unvendor", f"FROM={template}@{ref}"], project, UV_NO_DEV="1")
    if target == "load-image":
        run([*ONLINE, "make", target, "IMAGE=localhost/shop", "TAG=unvendored"], project)
        assert "version 0." in docker("run", "--rm", "localhost/shop-load:unvendored", "--version")
        return
    image = build(project)
    assert f"(commit {ref[:7]})" in docker("logs", start(image, *STRICT, "--env=WEB_CONCURRENCY=1"))
    assert not shell(image, "command -v git adopt || find /app -name .mirror")
    assert_only_what_serves(image)
