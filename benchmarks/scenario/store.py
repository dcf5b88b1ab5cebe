"""A quick server that has every collection: /things7 lists and adds, and /things7/1 is an item."""

import itertools
import json
from collections import defaultdict
from typing import Any

numbers = itertools.count(1)
collections: defaultdict[str, dict[str, Any]] = defaultdict(dict)


def answer(method: str, path: str, body: Any) -> tuple[int, Any]:
    name, _, key = path[1:].partition("/")
    items = collections[name]
    if not key and method == "POST":
        number = next(numbers)
        return 201, items.setdefault(str(number), body | {"id": number})
    if not key:
        return 200, list(items.values())
    if key not in items:
        return 404, {}
    items[key] |= body
    return 200, items.pop(key) if method == "DELETE" else items[key]


async def app(scope: Any, receive: Any, send: Any) -> None:
    sent = json.loads((await receive())["body"] or b"{}")
    status, reply = answer(scope["method"], scope["path"], sent)
    headers = [(b"content-type", b"application/json")]
    await send({"type": "http.response.start", "status": status, "headers": headers})
    await send({"type": "http.response.body", "body": json.dumps(reply).encode()})
