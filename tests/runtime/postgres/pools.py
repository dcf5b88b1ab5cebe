"""The pools in the test's own process, and a relay between them and the server."""

import asyncio
import inspect
import socket
import threading
from contextlib import asynccontextmanager, suppress
from contextvars import copy_context

from sqlalchemy.ext.asyncio import AsyncSession
from sqlalchemy.orm import Session

READY_FOR_QUERY = b"Z\0\0\0\5"


class Ours:
    """Either kind of pool, behind calls that block."""

    def __init__(self, kind):
        self.runner, self.pool = asyncio.Runner(), kind.Pool()
        self.engine = getattr(self.pool.engine, "sync_engine", self.pool.engine)

    def finish(self, result):
        if not inspect.iscoroutine(result):
            return result
        return self.runner.run(result, context=copy_context())

    def fetch(self, statement, values=None):
        return self.finish(self.pool.fetch(statement, values))

    @asynccontextmanager
    async def session(self):
        async with self.pool.turn(), AsyncSession(self.pool.engine) as session, session.begin():
            yield session

    def in_session(self, work):
        async def in_task():
            async with self.session() as session:
                return await session.run_sync(work)

        if self.engine is not self.pool.engine:
            return self.finish(in_task())
        with self.pool.turn(), Session(self.engine) as session, session.begin():
            return work(session)

    def with_connection(self, work):
        async def in_task():
            async with self.pool.engine.connect() as connection:
                return await connection.run_sync(work)

        if self.engine is not self.pool.engine:
            return self.finish(in_task())
        with self.engine.connect() as connection:
            return work(connection)

    def close(self):
        self.finish(self.pool.engine.dispose())
        self.runner.close()

    def transact(self, statement, values=None):
        async def in_task():
            async with self.session() as session:
                return rows_of(await session.execute(statement, values))

        if self.engine is not self.pool.engine:
            return self.finish(in_task())
        return self.in_session(lambda session: rows_of(session.execute(statement, values)))


def rows_of(result):
    return result.all() if result.returns_rows else []


class Relay:
    """Counts the times that the client speaks after the server has, and can break at a word."""

    cut_at = None  # the server gets the message that holds it, and the client hears no more
    deaf = None
    is_silent = False  # or else it hangs up

    def __init__(self, port):
        self.listener, self.trips, self.last = socket.create_server(("127.0.0.1", 0)), 0, None
        self.port = self.listener.getsockname()[1]
        threading.Thread(target=self.accept, args=[port], daemon=True).start()

    def accept(self, port):
        with suppress(OSError):
            while client := self.listener.accept()[0]:
                server = socket.create_connection(("127.0.0.1", port))
                for ends in ((client, server, "client"), (server, client, "server")):
                    ends[1].setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    threading.Thread(target=self.copy, args=ends, daemon=True).start()

    def copy(self, source, target, speaker):
        with source, suppress(OSError):
            while data := source.recv(2**16):
                self.trips += speaker == "client" != self.last
                self.last = speaker
                if self.cut_at and speaker == "client" and self.cut_at in data:
                    self.cut_at, self.deaf = None, source
                if target is not self.deaf:
                    target.sendall(data)
                elif not self.is_silent and READY_FOR_QUERY in data:
                    break
            target.shutdown(socket.SHUT_WR)
