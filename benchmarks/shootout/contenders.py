"""The contenders. To add one, add an entry; entries.py says what it can hold."""

from dataclasses import replace

from benchmarks.shootout.entries import App, Contender, Generated, Server
from benchmarks.shootout.workloads import DATABASE, SWEEP, WORKERS

APPS = "benchmarks.shootout.apps"
FLASK = App("benchmarks.apps.flask_app", "flask", f"{APPS}.flask_books", "psycopg2-binary")
FLASK_ASYNC = App(f"{APPS}.flask_async", "flask[async]")
FASTAPI = {
    "def": App(f"{APPS}.fastapi_def", "fastapi", f"{APPS}.fastapi_def_books", "psycopg2-binary"),
    "async": App(
        "benchmarks.apps.fastapi_app", "fastapi", f"{APPS}.fastapi_async_books", "asyncpg"
    ),
}
QUART = App(f"{APPS}.quart_app", "quart", f"{APPS}.quart_books", "asyncpg")
SANIC = App(f"{APPS}.sanic_app", "sanic", f"{APPS}.sanic_books", "asyncpg")

FLASK_RUN = "flask --app $app run --port $port"
LAUNCH = f"python -m {APPS}.launch {{}} $app [$port|$socket]".format
GUNICORN_23 = (
    "gunicorn $app:app -b [127.0.0.1:$port|unix:$socket] -w $processes --backlog 4096"
    " --worker-connections 10000"
)
GUNICORN = f"{GUNICORN_23} --no-control-socket"
UVICORN = (
    "uvicorn $app:app [--port $port|--uds $socket] --workers $processes --backlog 4096"
    " --no-access-log --no-proxy-headers --no-server-header --no-date-header"
)
UVICORN_PACKAGES = "uvicorn uvloop httptools"
GRANIAN = "granian $app:app [--port $port|--uds $socket] --backlog 4096 --backpressure 10000"
UWSGI = (
    "uwsgi --http-socket [127.0.0.1:$port|$socket] --module $app:app --virtualenv $env --master"
    " --listen 4096 --need-app --disable-logging --add-header 'Connection: close'"
)
NGINX = "nginx -p $scratch -c {} -e stderr".format
GEVENT = {"YIELD_TO": "gevent"}

# fmt: off
WSGI = [
    Server("flask-dev", "Flask, development server", FLASK, FLASK_RUN,
           note="A thread for each connection. It logs every request."),
    Server("flask-dev-async", "Flask, development server, async views", FLASK_ASYNC, FLASK_RUN,
           note="Each view also gets an event loop of its own."),
    Server("gevent", "Flask, gevent's WSGIServer", FLASK, LAUNCH("gevent"), "gevent psycogreen",
           environ=GEVENT, note="Patched before the app is imported."),
    Server("gevent-unpatched", "Flask, gevent's WSGIServer, unpatched", FLASK,
           LAUNCH("gevent-unpatched"), "gevent"),
    Server("gunicorn-sync", "Flask, gunicorn sync x 3", FLASK, GUNICORN, "gunicorn[fast]",
           processes=3, also=DATABASE + SWEEP),
    Server("gunicorn-gthread", "Flask, gunicorn, 32 threads", FLASK, f"{GUNICORN} --threads 32",
           "gunicorn[fast]"),
    Server("gunicorn-gthread-512", "Flask, gunicorn, 512 threads", FLASK,
           f"{GUNICORN} --threads 512", "gunicorn[fast]"),
    Server("gunicorn-gevent-1", "Flask, gunicorn gevent x 1", FLASK, f"{GUNICORN} -k gevent",
           "gunicorn[fast,gevent] psycogreen", environ=GEVENT),
    Server("gunicorn-gevent", "Flask, gunicorn gevent x 3", FLASK, f"{GUNICORN} -k gevent",
           "gunicorn[fast,gevent] psycogreen", processes=3, environ=GEVENT, also=DATABASE + SWEEP),
    Server("gunicorn-eventlet", "Flask, gunicorn eventlet x 3", FLASK, f"{GUNICORN_23} -k eventlet",
           "gunicorn[eventlet]==23.* psycogreen", processes=3, environ={"YIELD_TO": "eventlet"},
           note="An older gunicorn: today's has no eventlet worker."),
    Server("uwsgi", "Flask, uWSGI, 1 thread", FLASK, UWSGI, "uwsgi", debian="build-essential",
           also=SWEEP, note="It hangs up after each reply, and is told to say so."),
    Server("uwsgi-512", "Flask, uWSGI, 512 threads", FLASK, f"{UWSGI} --threads 512 --thunder-lock",
           "uwsgi", debian="build-essential"),
    Server("bjoern", "Flask, Bjoern", FLASK, LAUNCH("bjoern"), "bjoern",
           debian="build-essential libev-dev", also=SWEEP, note="One request at a time."),
    Server("cheroot", "Flask, Cheroot, 512 threads", FLASK,
           "cheroot $app:app --bind [127.0.0.1:$port|$socket] --threads 512"
           " --request-queue-size 4096", "cheroot"),
    Server("meinheld", "Flask, Meinheld", FLASK, LAUNCH("meinheld"), "meinheld", python="3.9",
           debian="build-essential",
           note="An older Python, for the greenlet 0.4 that it needs. It patches no sleep."),
    Server("mod-wsgi", "Flask, Apache with mod_wsgi, 512 threads", replace(FLASK, books=""),
           "mod_wsgi-express start-server --application-type module $app --callable-object app"
           " --host 127.0.0.1 --port $port --threads 512 --keep-alive-timeout 2"
           " --server-backlog 4096 --daemon-backlog 4096 --user nobody --group nogroup"
           " --server-root $scratch --log-to-terminal", "mod_wsgi", python="/usr/bin/python3",
           debian="build-essential apache2-bin apache2-dev python3-dev", version="apache2 -v",
           note="Daemon mode, as mod_wsgi-express sets it up, on the system's Python."
           " Apache ends its spare processes, which counts as `died`."
           " No database routes: Apache's user cannot open PostgreSQL's socket."),
    Server("granian", "Flask, Granian, 512 threads", FLASK,
           f"{GRANIAN} --interface wsgi --blocking-threads 512", "granian", also=SWEEP),
    Server("granian-1", "Flask, Granian, 1 thread", FLASK,
           f"{GRANIAN} --interface wsgi --blocking-threads 1", "granian",
           note="One request at a time."),
    Server("pypy", "Flask, PyPy, gunicorn gevent x 1", replace(FLASK, driver="psycopg2cffi"),
           f"{GUNICORN_23} -k gevent", "gunicorn[gevent]==23.* psycogreen", python="/usr/bin/pypy3",
           debian="build-essential libpq-dev pypy3 pypy3-dev", environ=GEVENT, warm_up=12,
           note="Debian's PyPy, with a gunicorn that runs on it. One worker, so one JIT to warm."),
]
ASGI = [
    *(
        server
        for kind, app in FASTAPI.items()
        for label in [f"FastAPI {'async def' if kind == 'async' else kind}"]
        for server in (
            Server(f"fastapi-{kind}-uvicorn", f"{label}, uvicorn", app, UVICORN, UVICORN_PACKAGES,
                   also=DATABASE),
            Server(f"fastapi-{kind}-uvicorn-3", f"{label}, uvicorn x 3", app, UVICORN,
                   UVICORN_PACKAGES, processes=3),
            Server(f"fastapi-{kind}-gunicorn", f"{label}, gunicorn x 3", app,
                   f"{GUNICORN} -k uvicorn_worker.UvicornWorker",
                   f"gunicorn uvicorn-worker {UVICORN_PACKAGES}", processes=3),
            Server(f"fastapi-{kind}-granian", f"{label}, Granian", app,
                   f"{GRANIAN} --interface {'asginl' if kind == 'async' else 'asgi'} --loop uvloop",
                   "granian[uvloop]"),
        )
    ),
    Server("quart", "Quart, uvicorn", QUART, UVICORN, UVICORN_PACKAGES, also=DATABASE),
    Server("sanic", "Sanic", SANIC, LAUNCH("sanic"), also=DATABASE),
]
CEILINGS = [
    Server("go", "Go, net/http", App(workloads=("hello", "wait")), "$env/server $port", python=None,
           build="go build -o $env/server $apps/server.go", version="go version"),
    Server("nginx-lua", "nginx with Lua", App(workloads=("hello", "wait")), NGINX("nginx_lua.conf"),
           python=None, debian="libnginx-mod-http-lua", config="nginx_lua.conf", version="nginx -v",
           note="OpenResty's Lua module, in Debian's nginx."),
    Server("nginx", "nginx alone", App(workloads=("hello",)), NGINX("nginx.conf"), python=None,
           config="nginx.conf", version="nginx -v", note="A fixed reply; it cannot wait."),
]
# fmt: on

FRAMEWORKS = {"flask": "Flask", "fastapi": "FastAPI"}
STACKS = [
    Generated(f"{kind}-{name}", f"{title}, {kind}", name, textbook=kind == "textbook")
    for name, title in FRAMEWORKS.items()
    for kind in ("textbook", "ours")
]
STACKS.append(
    Generated(
        "ours-flask-threads",
        "Flask, ours on 3 x 32 threads",
        "flask",
        worker_model="threads",
    )
)
# 1, N and 2N+1 workers, on N cores.
WORKER_COUNTS = [
    Generated(f"ours-{name}-{workers}-on-{cores}", title, name, False, WORKERS, workers, cores)
    for name, title in FRAMEWORKS.items()
    for cores in (1, 2)
    for workers in sorted({1, cores, 2 * cores + 1})
]
CONTENDERS: list[Contender] = [*WSGI, *ASGI, *CEILINGS, *STACKS, *WORKER_COUNTS]
