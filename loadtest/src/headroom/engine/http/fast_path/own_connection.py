"""Keeps a user's connection between its requests, since the client's pool is slow to lend it."""

import select
from typing import Any

from gevent.monkey import get_original

_poll = get_original("select", "poll")  # it is never asked to wait


class OwnConnection:
    """Stands in for the pool of a user that sends one request after another."""

    def __init__(self, pool: Any) -> None:
        self._pool, self.release_socket = pool, pool.release_socket
        self._connection: Any = None
        self._poller: Any = None
        self._is_free = False

    def get_socket(self) -> Any:
        if self._is_free:
            self._is_free = False
            if not self._poller.poll(0):  # an idle one is readable once the server has closed it
                return self._connection
            self._pool.release_socket(self._connection)
        self._connection, self._poller = self._pool.get_socket(), _poll()
        self._poller.register(self._connection, select.POLLIN)
        return self._connection

    def return_socket(self, connection: Any) -> None:
        if connection is self._connection:
            self._is_free = True
        else:  # a stream's, which has outlasted its turn
            self._pool.return_socket(connection)

    def close(self) -> None:
        if self._is_free:
            self._pool.return_socket(self._connection)
        self._connection, self._is_free = None, False
