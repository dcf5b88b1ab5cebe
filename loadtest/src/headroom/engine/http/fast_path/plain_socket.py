"""Talks over a plain TCP socket without gevent's wrappers, which cost more than the talking."""

import os
from typing import Any

import gevent

READ = 65_536
_READABLE = 1

_outbox: dict["PlainSocket", bytes] = {}


class PlainSocket:
    def __init__(self, connection: Any) -> None:
        self.connection, self.descriptor = connection, connection.fileno()
        self._hub = gevent.get_hub()
        self._readable = self._hub.loop.io(self.descriptor, _READABLE)

    def exchange(self, message: bytes) -> bytes:
        """Returns the first bytes of the answer."""
        if not _outbox:
            self._hub.loop.run_callback(_write_all)
        _outbox[self] = message
        while True:
            try:
                self._hub.wait(self._readable)
                return os.read(self.descriptor, READ)
            except BlockingIOError:
                continue
            except BaseException:
                _outbox.pop(self, None)
                raise


def _write_all() -> None:
    """Writes in a row cost less than writes between other work. An idle loop has only one."""
    for sock, message in _outbox.items():
        try:
            sent = os.write(sock.descriptor, message)
        except BlockingIOError:
            sent = 0
        except OSError:
            continue  # a broken connection shows when it is read
        if sent < len(message):
            gevent.spawn(sock.connection.sendall, message[sent:])
    _outbox.clear()
