"""Path prefixes, ETags, the app's own logging and debuggers."""

import re
import signal
import subprocess
from urllib.parse import quote
from urllib.request import urlopen

import pytest

from tests.support.projects import ROOT, libraries, run
from tests.support.serving import Serve, request, wait_for


@pytest.fixture(scope="module")
def shop(project, framework, tmp_path_factory):
    serve = Serve(project, framework, tmp_path_factory.mktemp("plain"))
    recipe = re.search("```nginx\n(.*?)```", (ROOT / "nginx/custom/README.md").read_text(), re.S)
    (serve.folder / "nginx/custom/mine.conf").write_text(recipe[1].replace("/reports/", "/doc/"))
    settings = {"SCRIPT_NAME": "/shop/", "TRUSTED_PROXIES": "127.0.0.1", "WEB_CONCURRENCY": 1}
    settings["TRUSTED_HEADERS"] = "prefix"
    yield serve.start(APP_MODULE=f"plain:{framework}()", **settings)
    serve.close()


def test_links_keep_the_prefix_whether_or_not_a_proxy_removed_it(shop, framework):
    origin = f"http://127.0.0.1:{shop.port}"
    for start, header, prefix in [
        ("/shop", "", "/shop"),
        ("", "", "/shop"),
        ("", "/eu/v1/", "/eu/v1"),
        ("", "//elsewhere.test", "/shop"),
        ("", "/../x", "/shop"),
    ]:
        headers, url = {"X-Forwarded-Prefix": header}, f"{origin}{prefix}/folder/"
        assert shop.get(f"{start}/folder/", headers).json() == {"url": url}
        assert shop.post(f"{start}/folder/", "x" * 70_000, headers).json() == {"url": url}
        assert shop.get(f"{start}/folder", headers).headers["Location"] == url
    assert shop.get("/shopfolder/").status == 404
    assert shop.get("/healthz").status == shop.get("/readyz").status == 200
    assert framework == "flask" or b"/shop/openapi.json" in shop.get("/shop/docs").body
    routes = {each.labels["route"] for each in shop.samples("http_request_duration_seconds_count")}
    assert "/folder/" in routes and routes <= {"/folder/", "/docs", "/doc", "/stop", "unmatched"}


@pytest.mark.parametrize("tag", ['"v1"', 'W/"v1"', "1a", '"v1-gzip"'])
def test_the_etag_of_a_compressed_reply_is_good_for_the_next_request(shop, tag):
    path, gzip = f"/doc?tag={quote(tag)}", {"Accept-Encoding": "gzip"}
    assert shop.get(path).headers["ETag"] == tag
    reply = shop.get(path, gzip)
    given = reply.headers["ETag"]
    assert reply.headers["Content-Encoding"] == "gzip"
    assert request(shop.port, "PUT", path, b"", {"If-Match": given}).status == 204
    assert request(shop.port, "PUT", path, b"", {"If-Match": given.replace("1", "2")}).status == 412
    again = shop.get(path, gzip | {"If-None-Match": given})
    assert (again.status, again.headers["ETag"]) == (304, given)


def test_basic_config_works_and_a_breakpoint_is_skipped_with_a_hint(shop):
    assert shop.get("/stop").status == 200
    assert "DEBUG:shop:about to stop" in shop.lines_of("app.log")
    (hint,) = wait_for(lambda: shop.logged("use `make debug`"))
    assert "plain.py:" in hint["message"]
    assert not shop.logged("about to stop")


def test_make_debug_gives_a_prompt_with_the_settings_in_effect(serve, project, framework):
    (serve.folder / ".env").write_text("BASE=a\nFLAVOUR=${BASE}-v2")
    make = [
        "make",
        "-f",
        project / "Makefile",
        "-o",
        "install",
        f"BIN={project}/.venv/bin",
        "debug",
    ]
    environ = serve.environ | {"APP_MODULE": f"plain:{framework}()"}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(make, cwd=serve.folder, env=environ, **pipes) as debug:
        try:
            debug.stdin.write("p flavour.upper()\ncontinue\n")
            debug.stdin.flush()
            wait_for(serve.is_listening)
            assert serve.get("/stop").json() == {"flavour": "a-v2"}
            assert serve.get("/healthz").status == 200
        finally:
            debug.terminate()
        assert "(Pdb) 'A-V2'" in debug.stdout.read()


def test_tests_do_not_read_dotenv(project, tmp_path, shared_folder):
    (tmp_path / "pyproject.toml").write_bytes((project / "pyproject.toml").read_bytes())
    (tmp_path / ".env").write_text("GREETING=Secret\nSENTRY_DSN=real")
    (tmp_path / ".env.test").write_text("MODE=test")
    (tmp_path / "test_it.py").write_text(
        "import os, dotenv, environ\nfrom shop.settings import Settings\ndef test():\n"
        "    dotenv.load_dotenv(), dotenv.load_dotenv('.env.test'), environ.Env.read_env()\n"
        "    assert 'SENTRY_DSN' not in os.environ and os.environ['MODE'] == 'test'\n"
        "    assert Settings().greeting == 'Hello'\n"
        "    from headroom_runtime.project import find_project\n"
        "    assert 'SENTRY_DSN' not in find_project().environ()"
    )
    run(
        [project / ".venv/bin/pytest", "test_it.py"],
        tmp_path,
        PYTHONPATH=str(libraries(shared_folder)),
    )


@pytest.mark.parametrize("framework", ["fastapi"], indirect=True)
def test_a_stream_that_watches_uvicorns_flag_ends_cleanly_in_a_reload(serve):
    serve.start(WEB_CONCURRENCY=1)
    with urlopen(f"http://127.0.0.1:{serve.port}/until-shutdown") as stream:
        assert stream.readline() == b"tick\n"
        serve.process.send_signal(signal.SIGHUP)
        assert stream.read().endswith(b"goodbye\n")
