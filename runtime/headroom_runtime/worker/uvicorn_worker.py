"""The worker for an ASGI app."""

import traceback
from types import FrameType
from typing import Any, ClassVar

from uvicorn_worker import UvicornWorker

from headroom_runtime.worker.asgi.server import AsgiServer
from headroom_runtime.worker.base import SlotWorker


class Worker(SlotWorker, UvicornWorker):  # type: ignore[misc]
    # nginx has already dealt with the proxies' headers.
    CONFIG_KWARGS: ClassVar[dict[str, Any]] = {"interface": "asgi3", "proxy_headers": False}

    @property
    def should_exit(self) -> bool:
        """sse-starlette ends its streams by this, which it finds through SIGTERM's handler."""
        return not self.alive

    def load_wsgi(self) -> None:
        self.server = AsgiServer(self)

    def locate_start(self, frame: FrameType) -> traceback.StackSummary:
        return (self.server and self.server.locate_lifespan()) or super().locate_start(frame)
