"""Run the app alone in this process, so that a debugger works: `make debug`."""

import logging
import os
import sys
from typing import Any

from headroom_runtime.config.settings import Settings
from headroom_runtime.project import Project, find_project, with_dotenv
from headroom_runtime.serve.startup.preflight import check_port
from headroom_runtime.tooling.programs import exit_on_errors
from headroom_runtime.worker.proxy import prefix
from headroom_runtime.worker.proxy.protocol import PROBES, probe_headers


def load_app(project: Project, settings: Settings) -> Any:
    """As a worker would, but with nothing patched."""
    from gunicorn.util import import_app

    os.chdir(project.root)
    sys.path.insert(0, str(project.root))
    os.environ.update(with_dotenv(project.root, os.environ))
    return import_app(settings.app_module or project.app)


def _serve_wsgi(app: Any, settings: Settings) -> None:
    from werkzeug.serving import run_simple  # type: ignore[import-not-found,unused-ignore]

    def wrapped(environ: dict[str, Any], start_response: Any) -> Any:
        if probe := PROBES.get(environ["PATH_INFO"]):
            start_response("200 OK", probe_headers(probe))
            return [probe]
        prefix.put_in_environ(environ, settings.script_name or "")
        return app(environ, start_response)

    run_simple(settings.bind_address, settings.port, wrapped, threaded=True)


def _serve_asgi(app: Any, settings: Settings) -> None:
    import uvicorn  # type: ignore[import-not-found,unused-ignore]

    async def wrapped(scope: Any, receive: Any, send: Any) -> None:
        if scope["type"] == "http" and (probe := PROBES.get(scope["path"])):
            headers = [(name.encode(), value.encode()) for name, value in probe_headers(probe)]
            await send({"type": "http.response.start", "status": 200, "headers": headers})
            await send({"type": "http.response.body", "body": probe})
            return
        if scope["type"] != "lifespan":
            prefix.put_in_scope(scope, settings.script_name or "")
        await app(scope, receive, send)

    # Some debuggers evaluate `await` only on Python's own loop.
    place: dict[str, Any] = {"host": settings.bind_address, "port": settings.port}
    uvicorn.run(wrapped, **place, workers=1, loop="asyncio", log_config=None)


def main() -> None:
    with exit_on_errors():
        project = find_project()
        settings = Settings.read(project.environ())
        check_port("PORT and BIND_ADDRESS", settings.bind_address, settings.port)
    app = load_app(project, settings)
    logging.basicConfig(level=settings.log_level.upper(), format="%(levelname)s %(message)s")
    (_serve_wsgi if project.interface == "wsgi" else _serve_asgi)(app, settings)


if __name__ == "__main__":
    main()
