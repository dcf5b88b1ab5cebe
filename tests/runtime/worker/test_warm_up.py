"""What a framework leaves for the first request is done before the service is ready."""

LAZY = {
    "flask": """
from flask import Flask
from werkzeug.middleware.proxy_fix import ProxyFix
inner = Flask(__name__)
inner.get("/lazy")(lambda: "")
inner.before_request(lambda: common.append("calls", "middleware"))
update = inner.url_map._matcher.update
inner.url_map._matcher.update = lambda: (note_build(), update())
app = ProxyFix(inner)
""",
    "fastapi": """
from fastapi import APIRouter, FastAPI, routing
inner, router = FastAPI(), APIRouter()
router.get("/lazy")(lambda: "")
inner.include_router(router)
@inner.middleware("http")
async def note_call(request, call_next):
    common.append("calls", "middleware")
    return await call_next(request)
build = routing.get_dependant
routing.get_dependant = lambda **options: (note_build(), build(**options))[1]
async def app(*arguments):
    await inner(*arguments)
""",
}


def start(serve, framework, on_build):
    code = f"import common\ndef note_build():\n    {on_build}\n{LAZY[framework]}"
    (serve.folder / "lazy.py").write_text(code)
    serve.start(APP_MODULE="lazy:app", WEB_CONCURRENCY=1)


def test_routes_are_built_before_the_port_opens_and_no_request_is_made_up(serve, framework):
    start(serve, framework, "common.append('builds', 1)")
    builds = serve.lines_of("builds")

    assert builds and not serve.lines_of("calls")
    assert serve.get("/lazy").status == 200
    assert (serve.lines_of("builds"), serve.lines_of("calls")) == (builds, ["middleware"])


def test_a_failure_to_warm_up_is_logged_and_does_not_stop_the_start(serve, framework):
    start(serve, framework, "raise KeyError('not yet')")
    assert "not yet" in serve.logged("cannot warm the app up")[0]["exception"]
    assert serve.get("/readyz").status == 200
