"""Keep the workers off the connections and files that the import opened.

On a shared connection they would read each other's replies, and in a shared file they would move
each other's position.
"""

import fcntl
import os
import socket
import stat
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from headroom_runtime.telemetry.heap import instances
from headroom_runtime.telemetry.unpatched import unpatched


def pooled_engines() -> list[Any]:
    """SQLAlchemy's other pools hold no connection, or the only one to a database in memory."""
    engines = instances("sqlalchemy.engine", "Engine")
    return [x for x in engines if isinstance(x.pool, sys.modules["sqlalchemy.pool"].QueuePool)]


def close_databases(engines: list[Any]) -> None:
    """In the master, whose idle connections would count against the server's limit."""
    for engine in engines:
        engine.dispose(close=not engine.dialect.is_async)  # those close when they are collected
    if django := sys.modules.get("django.db"):
        for connection in django.connections.all(initialized_only=True):
            connection.close()
            if getattr(connection, "pool", None):
                connection.close_pool()


def connections(log_socket: Path) -> dict[int, Any]:
    """The address at the other end of each descriptor that has one."""
    peers = {}
    for number in _descriptors(stat.S_IFSOCK):
        with suppress(OSError), unpatched("socket.socket")(fileno=os.dup(number)) as sock:
            if sock.type == socket.SOCK_STREAM and sock.getpeername() not in ("", str(log_socket)):
                peers[number] = sock.getpeername()
    return peers


def hang_up(log_socket: Path) -> None:
    """In a worker. A pool then finds that its server has hung up, and connects again."""
    ended, other_end = socket.socketpair()
    other_end.close()
    with ended:
        for number in connections(log_socket):
            os.dup2(ended.fileno(), number, inheritable=False)


def reopen_files() -> None:
    """In a worker. Those that are open for writing stay shared, so no write covers another."""
    for number in _descriptors(stat.S_IFREG):
        if fcntl.fcntl(number, fcntl.F_GETFL) & os.O_ACCMODE == os.O_RDONLY:
            with suppress(OSError), Path(f"/proc/self/fd/{number}").open("rb", 0) as own:
                own.seek(os.lseek(number, 0, os.SEEK_CUR))
                os.dup2(own.fileno(), number, inheritable=False)


def _descriptors(kind: int) -> Iterator[int]:
    for number in [int(path.name) for path in Path("/dev/fd").iterdir()]:
        with suppress(OSError):  # the listing's own
            if stat.S_IFMT(os.fstat(number).st_mode) == kind:
                yield number
