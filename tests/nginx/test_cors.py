import json
import subprocess

import pytest

from headroom_runtime.config.settings import Settings
from headroom_runtime.errors import ConfigError
from tests.support.serving import request, wait_for
from tests.support.stubs import Stub
from tests.support.tools import need

pytestmark = pytest.mark.parametrize("framework", ["fastapi"], indirect=True)

LISTED = "https://a-name-that-is-longer-than-a-bucket-of-a-hash-table-in-nginx.app.example.com"
WITH_ITS_OWN = """
from fastapi.middleware.cors import CORSMiddleware
from fastapi_app import app
origins = [%r, "https://known-to-the-app.test"]
app.add_middleware(CORSMiddleware, origins, allow_credentials=True, expose_headers=["X-Total"])
"""
PAGE = """<script type="module">
const read = async (path, options) => {
  try {
    const reply = await fetch("http://127.0.0.1:%d" + path, {credentials: "include", ...options})
    return [reply.status, reply.headers.has("X-Request-ID"), (await reply.text()).length > 0]
  } catch {
    return "blocked"
  }
}
const put = body => ({method: "PUT", headers: {Authorization: "Bearer a"}, body})
const results = [
  await read("/echo/x", put("small")),
  await read("/echo/x", put("x".repeat(200000))),
  await read("/crash"),
  await read("/full"),
  await read("/slow?wait=60"),
]
await fetch("/results", {method: "POST", body: JSON.stringify(results)})
if (location.hostname == "127.0.0.1") location.hostname = "localhost"
</script>"""
CUSTOM = """
location = /full { return 503; }
location = /slow { proxy_read_timeout 200ms; proxy_pass http://app/work$is_args$args; }
"""


def test_a_browser_reads_every_reply_from_a_listed_origin_and_none_from_another(serve, tmp_path):
    need("chromium")
    (serve.folder / "nginx/custom/errors.conf").write_text(CUSTOM)
    page = (PAGE % serve.port).encode()
    with Stub(lambda each: each.reply(body=page, Content_Type="text/html")) as site:
        serve.start(PROXY_CORS_ORIGINS=f"{site.url}/", MAX_BODY_SIZE="1k", GRACEFUL_TIMEOUT=0)
        flags = "headless no-sandbox disable-gpu disable-quic no-first-run no-proxy-server"
        flags += " disable-background-networking disable-component-update disable-sync"
        command = ["chromium", *(f"--{flag}" for flag in flags.split()), site.url]
        command += ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE localhost, EXCLUDE 127.0.0.1"]

        def results():
            return [json.loads(call.body) for call in site.calls if call.path == "/results"]

        with subprocess.Popen([*command, f"--user-data-dir={tmp_path}/browser"]) as browser:
            try:
                wait_for(lambda: len(results()) == 2, 150)
            finally:
                browser.terminate()

    listed, other = results()
    assert listed == [[status, True, True] for status in (200, 413, 500, 503, 504)]
    assert other == ["blocked"] * 5


def cors(reply):
    names = ("Allow-Origin", "Allow-Credentials", "Expose-Headers")
    return [reply.headers.get_all(f"Access-Control-{name}") for name in names]


@pytest.mark.parametrize("setting", [LISTED, "*"])
def test_the_apps_own_headers_are_never_doubled(serve, setting):
    (serve.folder / "own.py").write_text(WITH_ITS_OWN % LISTED)
    serve.start(APP_MODULE="own:app", WEB_CONCURRENCY=1, PROXY_CORS_ORIGINS=setting)

    origin, credentials, (exposed,) = cors(reply := serve.get("/work", {"Origin": LISTED}))
    assert (origin, credentials) == ([LISTED], ["true"])
    assert {"X-Request-ID", "X-Total"} <= set(exposed.split(", "))
    assert reply.headers.get_all("Vary").count("Origin") == 1
    known = "https://known-to-the-app.test"
    assert cors(serve.get("/work", {"Origin": known}))[0] == [known]

    stranger = {"Origin": LISTED.replace(".com", "-com")}
    assert cors(serve.get("/work", stranger))[0] == (["*"] if setting == "*" else None)
    not_a_preflight = request(serve.port, "OPTIONS", "/echo/x", None, {"Origin": LISTED})
    assert not_a_preflight.json()["method"] == "OPTIONS"


VARYING = """
from fastapi import FastAPI, Request, Response
app = FastAPI()
@app.get("/")
def page(request: Request, vary: str = ""):
    headers = {"ETag": '"1"'} | ({"Vary": vary} if vary else {})
    if request.headers.get("If-None-Match") == '"1"':
        return Response(status_code=304, headers=headers)
    return Response("x" * 5000, headers=headers, media_type="text/plain")
"""


@pytest.mark.parametrize("setting", [LISTED, ""])
def test_a_304_leaves_a_cache_with_the_vary_of_its_200(serve, setting):
    def vary(reply):
        lines = reply.headers.get_all("Vary", [])
        return {name.strip() for line in lines for name in line.split(",")}

    (serve.folder / "own.py").write_text(VARYING)
    serve.start(APP_MODULE="own:app", WEB_CONCURRENCY=1, PROXY_CORS_ORIGINS=setting)
    for own in ("", "Cookie", "Origin", "Accept-Encoding"):
        for headers in ({"Accept-Encoding": "gzip", "Origin": LISTED}, {}):
            whole = serve.get(f"/?vary={own}", headers)
            again = serve.get(f"/?vary={own}", headers | {"If-None-Match": whole.headers["ETag"]})
            assert again.status == 304 and "Accept-Encoding" in vary(whole)
            assert vary(again) in (vary(whole), set())  # with none, a cache keeps what it has


def test_origins_are_read_as_a_browser_sends_them_and_others_are_refused(framework):
    typed = "HTTPS://App.Example.com:443/, http://localhost:5173 http://[::1]:80"
    sent = ("https://app.example.com", "http://localhost:5173", "http://[::1]")
    assert Settings.read({"PROXY_CORS_ORIGINS": typed}).proxy_cors_origins == sent
    for text in ("example.com", "https://a.test/path", "https://*.a.test", 'https://a";', "null"):
        with pytest.raises(ConfigError, match=r"^PROXY_CORS_ORIGINS: .* write it like"):
            Settings.read({"PROXY_CORS_ORIGINS": text})
