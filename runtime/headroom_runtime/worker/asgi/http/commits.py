"""Keep a successful reply from ending before its transaction has.

FastAPI sends the reply first, and only then ends a dependency that yields from `transaction()`.
"""

import json

from starlette.exceptions import HTTPException
from starlette.types import Message

from headroom_runtime.logs import request_id
from headroom_runtime.worker.proxy.heads import BODILESS

DOCUMENTS = (b"application/json", b"text/html")  # whose length a middleware may have dropped
MOST_BYTES_WITHHELD = 2**16  # besides the newest piece


class WithheldMessages:
    """The messages that would let the client see a whole reply."""

    def __init__(self) -> None:
        self.messages: list[Message] = []
        self.is_stream, self.size = False, 0

    def add(self, message: Message) -> list[Message]:
        """Gives those that can be sent now."""
        if message["type"] == "http.response.start":
            headers = {bytes(name).lower(): value for name, value in message.get("headers", ())}
            is_document = bytes(headers.get(b"content-type", b"")).split(b";")[0] in DOCUMENTS
            is_whole = b"content-length" in headers or message["status"] in BODILESS
            self.is_stream = not (is_whole or is_document)
        is_last = message["type"] == "http.response.body" and not message.get("more_body")
        if self.is_stream and not is_last:
            return [message]
        ready: list[Message] = []
        if message.get("body") and not is_last and self.size > MOST_BYTES_WITHHELD:
            ready, self.messages, self.size = self.messages, [], 0
        self.size += len(message.get("body", b""))
        self.messages.append(message)
        return ready


def in_place_of_success(error: BaseException) -> list[Message]:
    """What the commit raised, if it is meant for a client. Starlette has given up on sending it."""
    if not isinstance(cause := error.__cause__, HTTPException):
        return []
    body = json.dumps({"detail": cause.detail, "request_id": request_id.get()}).encode()
    headers = {**(cause.headers or {}), "content-type": "application/json"}
    headers["content-length"] = str(len(body))
    encoded = [(name.encode(), value.encode("latin-1")) for name, value in headers.items()]
    return [
        {"type": "http.response.start", "status": cause.status_code, "headers": encoded},
        {"type": "http.response.body", "body": body},
    ]
