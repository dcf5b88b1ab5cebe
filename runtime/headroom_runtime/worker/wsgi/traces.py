"""Give each request to a WSGI app its span."""

from typing import Any
from wsgiref.types import WSGIApplication, WSGIEnvironment

from opentelemetry.trace import Span

from headroom_runtime.telemetry.traces import server


def traced(plain: Any) -> Any:
    """Takes a worker model's class of exchanges, and gives a subclass."""
    run, release, skip = plain.run, plain.release, server.skip

    class Exchange(plain):  # type: ignore[misc]
        span: Span | None = None

        def run(self, app: WSGIApplication) -> Any:
            environ = self.environ
            has_more = "HTTP_BAGGAGE" in environ or "HTTP_TRACESTATE" in environ
            if has_more or not skip(self.token, environ.get("HTTP_TRACEPARENT", "")):
                request = self.method, environ["wsgi.url_scheme"], environ["PATH_INFO"]
                self.span = server.begin(self.token, request, _headers(environ), self.arrived)
            return run(self, app)

        def release(self, seconds: float) -> None:
            if self.span:
                server.end(self.span, self.name(), int(self.status))
            release(self, seconds)

    return Exchange


def _headers(environ: WSGIEnvironment) -> dict[str, str]:
    given = (name for name in environ if name.startswith("HTTP_"))
    return {name[5:].lower().replace("_", "-"): environ[name] for name in given}
