"""A real HTTP server that misbehaves on request: stub_server.py HOST [CERTIFICATE KEY].

It prints its port. A request's query says how to answer it:

    status=500      answer with this status
    delay=0.1       wait first
    capacity=200    serve this many a second, in order, and queue the rest
    shed=0.2        with capacity: answer 503 in place of queueing for longer than this
    freeze=9,2      9 s after the first request, stop everything for 2 s
    hang=1          from 1 s after the first request, never answer
    stuck=5         never answer the first 5 requests
    drop=10         close the connection in place of every 10th answer
    drip=1          send a body that never ends
    flood=body      send a body, or headers, without end and at full speed
    bomb=gzip       send a small body that unpacks to 300 MB; or br, or gzip,gzip
    corrupt=5       send every 5th body as gzip, which it is not
    detail=text     give this as the reason for the status, with spaces for its underscores
    echo=1          give the request's values as the reason for the status
    to=URL          name this in Location
    cookie=a        set the cookie session=a
    binary=1        send a body that is not UTF-8
    page=text       send this as the body
    events=3        stream this many events, or inf; as text/event-stream, or else as `type`
    first=1         with events: wait this long for the first, and send comments meanwhile
    every=0.5       with events: wait this long between two
    cut=1           with events: close the connection before the stream's end
    gzip=1          with events: compress them

The body echoes the request's headers. GET /seen returns what has arrived.
"""

import asyncio
import functools
import json
import resource
import ssl
import sys
import time
import zlib
from collections import Counter
from urllib.parse import parse_qsl

import brotli


class Stub:
    def __init__(self):
        self.paths = Counter()
        self.addresses = Counter()
        self.times = []
        self.headers = {}
        self.values = {}
        self.connections = 0
        self.busy_until = 0.0
        self.frozen = False

    async def connection(self, reader, writer):
        self.connections += 1
        try:
            while await self.request(reader, writer):
                pass
        except (OSError, asyncio.IncompleteReadError):
            pass
        writer.close()

    async def request(self, reader, writer):
        first, *lines = (await reader.readuntil(b"\r\n\r\n")).decode().strip().split("\r\n")
        headers = {k.lower(): v.strip() for k, _, v in (line.partition(":") for line in lines)}
        self.body = await reader.readexactly(int(headers.get("content-length", 0)))
        path, _, query = first.split()[1].partition("?")
        if path == "/seen":
            names = ("paths", "addresses", "times", "headers", "values", "connections")
            return reply(writer, 200, json.dumps({n: getattr(self, n) for n in names}).encode())
        self.paths[path] += 1
        self.addresses[writer.get_extra_info("sockname")[0]] += 1
        self.times.append(time.monotonic())
        self.headers = headers
        self.values[path] = list(headers.values())
        return await self.answer(writer, dict(parse_qsl(query)), headers)

    async def answer(self, writer, ask, headers):
        now = time.monotonic()
        age = now - self.times[0]
        if "freeze" in ask and not self.frozen:
            after, length = map(float, ask["freeze"].split(","))
            if age >= after:
                self.frozen = True
                time.sleep(length)
        if age >= float(ask.get("hang", "inf")) or len(self.times) <= int(ask.get("stuck", 0)):
            await asyncio.sleep(3600)
        if "drop" in ask and len(self.times) % int(ask["drop"]) == 0:
            return False
        if "events" in ask:
            return await stream(writer, ask)
        if "page" in ask:
            return reply(writer, 200, ask["page"].encode())
        if "drip" in ask:
            writer.write(b"HTTP/1.1 200 OK\r\nContent-Length: 1000000\r\n\r\n")
            while True:
                writer.write(b".")
                await writer.drain()
                await asyncio.sleep(0.1)
        if "flood" in ask:
            writer.write(b"HTTP/1.1 200 OK\r\nX-Long: " + b"\r\n\r\n" * (ask["flood"] == "body"))
            while True:
                writer.write(b"." * 100_000)
                await writer.drain()
        if kind := ask.get("bomb"):
            return reply(writer, 200, bomb(kind), f"Content-Encoding: {kind}\r\n")
        if "corrupt" in ask and len(self.times) % int(ask["corrupt"]) == 0:
            return reply(writer, int(ask["status"]), b"plain", "Content-Encoding: gzip\r\n")
        if "detail" in ask:
            detail = ask["detail"].replace("_", " ")
            return reply(writer, int(ask["status"]), json.dumps({"detail": detail}).encode())
        if "echo" in ask:
            own = [value for name, value in headers.items() if name.startswith(("x-", "cookie"))]
            detail = " ".join(["refused:", *ask.values(), *own, self.body.decode()])
            return reply(writer, int(ask["status"]), json.dumps({"detail": detail}).encode())
        if "capacity" in ask:
            if self.busy_until - now > float(ask.get("shed", "inf")):
                return reply(writer, 503, b"busy")
            self.busy_until = max(self.busy_until, now) + 1 / float(ask["capacity"])
            await asyncio.sleep(self.busy_until - now)
        if "delay" in ask:
            await asyncio.sleep(float(ask["delay"]))
        body = b"\xff\xfe" if "binary" in ask else json.dumps({"hello": headers}).encode()
        cookie = f"Set-Cookie: session={ask['cookie']}\r\n" if "cookie" in ask else ""
        location = f"Location: {ask.get('to', '/moved')}\r\n"
        return reply(writer, int(ask.get("status", 200)), body, location + cookie)


async def stream(writer, ask):
    kind, packer = ask.get("type", "text/event-stream"), zlib.compressobj(wbits=31)
    is_sse = kind == "text/event-stream"

    async def send(data, end=zlib.Z_SYNC_FLUSH):
        data = packer.compress(data) + packer.flush(end) if "gzip" in ask else data
        writer.write(b"%x\r\n%s\r\n" % (len(data), data) if data else b"")
        await writer.drain()

    coding = "Content-Encoding: gzip\r\n" if "gzip" in ask else ""
    head = f"HTTP/1.1 200 OK\r\nContent-Type: {kind}\r\n{coding}Transfer-Encoding: chunked\r\n\r\n"
    writer.write(head.encode())
    number, pause = 0, float(ask.get("first", 0))
    while (number := number + 1) <= float(ask["events"]):
        if pause:
            await send(b": wait\n\n" if is_sse else b"\n")
            await asyncio.sleep(pause)
        await send(b"data: %d\n\n" % number if is_sse else b'{"n": %d}\n' % number)
        pause = float(ask.get("every", 0.05))
    if "cut" in ask:
        return await asyncio.sleep(0.05, False)
    await send(b"", zlib.Z_FINISH)
    writer.write(b"0\r\n\r\n")
    return True


@functools.cache
def bomb(kinds):
    body = bytes(300_000_000)
    for kind in kinds.split(","):
        body = brotli.compress(body, quality=1) if kind == "br" else zlib.compress(body, 1, 31)
    return body


def reply(writer, status, body, headers=""):
    head = f"HTTP/1.1 {status} Stub\r\n{headers}Content-Length: {len(body)}\r\n\r\n"
    writer.write(head.encode() + body)
    return True


async def serve(host, *certificate):
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most_files, 10_240), most_files))
    tls = None
    if certificate:
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain(*certificate)
    server = await asyncio.start_server(Stub().connection, host, 0, backlog=4096, ssl=tls)
    print(server.sockets[0].getsockname()[1], flush=True)
    await server.serve_forever()


if __name__ == "__main__":
    asyncio.run(serve(*sys.argv[1:]))
