"""A WSGI and an ASGI app that do what the request's X-Script says, and record what happened."""

import asyncio
import contextvars
import io
import json
import os
import threading
import time

import common

last_request = contextvars.ContextVar("last_request", default=None)
local = threading.local()
begun = set()
# What any proxy adds or rewrites.
PROXYS_OWN = {"connection", "x-request-start", "x-forwarded-for", "x-forwarded-proto"}


class Fatal(BaseException):
    pass


ERRORS = {
    error.__name__: error
    for error in (
        *(ValueError, ConnectionResetError, BrokenPipeError, TimeoutError),
        *(SystemExit, KeyboardInterrupt, GeneratorExit, asyncio.CancelledError, Fatal),
    )
}


class Script:
    def __init__(self, headers, method, path, query, *leftovers):
        vars(self).update(json.loads(headers["x-script"]))
        shown = sorted(item for item in headers.items() if item[0] not in PROXYS_OWN)
        self.note("began", method, path, query, shown, last_request.get(), *leftovers)
        last_request.set(self.id)
        begun.add(self.id)
        self.parts = [bytes([65 + index]) * size for index, size in enumerate(self.chunks)]
        self.headers = [("x-from-script", self.id), *map(tuple, self.more_headers)]
        if self.length is not None:
            self.headers.append(("content-length", str(self.length)))

    def note(self, *event):
        common.append(os.environ["EFFECTS"], json.dumps([self.id, *event]))

    def reach(self, stage):
        self.note(stage)
        if stage == self.fail_at:
            raise ERRORS[self.error](f"scripted in {self.id}")

    def must_linger(self, stage):
        """Until the next request has begun. So if this holds that one up, neither ever ends."""
        return stage == self.linger_at and self.next_id not in begun


class Body:
    def __init__(self, script, chunks):
        self.script, self.chunks = script, chunks

    def __iter__(self):
        return iter(self.chunks)

    def close(self):
        try:
            linger(self.script, "closing")
            self.script.reach("closing")
        finally:
            self.script.note("ended")


class File(io.BytesIO):
    def close(self):
        if not self.closed:
            super().close()
            Body(self.script, ()).close()


def linger(script, stage):
    while script.must_linger(stage):
        time.sleep(0.002)


def wsgi(environ, start_response):
    headers = {
        key.removeprefix("HTTP_").lower().replace("_", "-"): value
        for key, value in environ.items()
        if key.startswith(("HTTP_", "CONTENT_"))
    }
    request = environ["REQUEST_METHOD"], environ["PATH_INFO"], environ["QUERY_STRING"]
    script = Script(headers, *request, vars(local).get("id"))
    local.id = script.id

    def read(when):
        if script.read_at == when:
            script.note("read", common.describe(environ["wsgi.input"].read(script.read_size)))

    def start():
        read("start")
        script.reach("before start")
        write = start_response(f"{script.status} Scripted", script.headers)
        script.reach("after start")
        return write

    def chunks(late):
        if late:
            start()
        for index, part in enumerate(script.parts):
            time.sleep(script.pause)
            yield part
            script.reach(f"after chunk {index}")
        read("end")
        linger(script, "after body")
        script.reach("after body")

    try:
        if script.style == "late":
            return Body(script, chunks(late=True))
        write = start()
        if script.style == "write":
            for part in chunks(late=False):
                write(part)
            return Body(script, [])
    except BaseException:
        script.note("ended")
        raise
    if script.style == "file":
        file = File(b"".join(script.parts))
        file.script = script
        return environ["wsgi.file_wrapper"](file)
    return Body(script, script.parts if script.style == "whole" else chunks(late=False))


async def asgi(scope, receive, send):
    if scope["type"] != "http":
        return
    headers = {name.decode(): value.decode("latin-1") for name, value in scope["headers"]}
    request = scope["method"], scope["path"], scope["query_string"].decode("latin-1")
    script = Script(headers, *request, scope["state"].get("id"))
    scope["state"]["id"] = script.id

    async def read(when):
        if script.read_at == when:
            body, more = b"", True
            while more and len(body) < script.read_size:
                message = await receive()
                body, more = body + message.get("body", b""), message.get("more_body")
            script.note("read", common.describe(body[: script.read_size]))

    async def linger(stage):
        while script.must_linger(stage):
            await asyncio.sleep(0.002)

    try:
        await read("start")
        script.reach("before start")
        encoded = [(name.encode(), value.encode("latin-1")) for name, value in script.headers]
        await send({"type": "http.response.start", "status": script.status, "headers": encoded})
        script.reach("after start")
        ends_with_chunk = script.style in ("whole", "file") and script.parts
        for index, part in enumerate(script.parts):
            if script.pause:
                await asyncio.sleep(script.pause)
            more = not ends_with_chunk or index < len(script.parts) - 1
            await send({"type": "http.response.body", "body": part, "more_body": more})
            script.reach(f"after chunk {index}")
        if not ends_with_chunk:
            await read("end")
            await linger("after body")
            script.reach("after body")
            if script.style != "write":  # that one forgets to say that it is done
                await send({"type": "http.response.body"})
        await linger("closing")
        script.reach("closing")
    finally:
        script.note("ended")
