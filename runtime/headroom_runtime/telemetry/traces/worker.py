"""Switch traces on in a worker whose app has started."""

import logging
from collections.abc import Callable
from pathlib import Path

from headroom_runtime.telemetry.traces import children, provider, server

log = logging.getLogger("worker")


class Tracing:
    def __init__(
        self, name: str, app_traces: Path, trace_requests: Callable[[], None], is_first: bool
    ) -> None:
        """While the file `app_traces` exists, nginx does not take a new trace's id for its own."""
        self.provider = provider.start(name)
        if self.provider and not server.is_done_by_the_app():
            app_traces.unlink(missing_ok=True)
            trace_requests()
        else:
            app_traces.touch()
            if is_first:
                log.info("the app sets up OpenTelemetry itself, so requests get only its spans")

    def beat(self) -> None:
        if self.provider:
            children.wrap_imported()

    def flush(self) -> None:
        if self.provider:
            provider.flush(self.provider)
