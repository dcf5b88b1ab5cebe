"""One kept-alive connection from nginx to a WSGI app."""

import socket
from collections.abc import Callable
from functools import partial
from typing import Any

from gunicorn.http.errors import ParseException

from headroom_runtime.worker.proxy.heads import error_head
from headroom_runtime.worker.wsgi.exchange import Exchange
from headroom_runtime.worker.wsgi.parser import read_request
from headroom_runtime.worker.wsgi.reply import end_output

READ_SIZE = 2**15


class BaseConnection:
    await_request: Callable[[], None]

    def __init__(self, server: Any, sock: socket.socket) -> None:
        self.server, self.sock = server, sock
        self.ahead = b""  # what has been read of the next request
        sock.setblocking(True)  # whatever the app gave to `socket.setdefaulttimeout`
        server.connections.add(self)

    def serve(self, exchange: Exchange) -> None:
        is_reused = False
        try:
            is_reused = self._answer(exchange)
            # Closing on input that is unread could make nginx miss the reply, and try again.
            # A WebSocket's library may still be reading.
            while not (is_reused or exchange.is_websocket) and self.sock.recv(READ_SIZE):
                pass
        except OSError:  # nginx has hung up, because its client did
            pass
        finally:
            if not is_reused:
                self.close()

    def _answer(self, exchange: Exchange) -> bool:
        server, sock = self.server, self.sock
        try:
            if not (data := self.ahead or sock.recv(READ_SIZE)):
                return False
            environ, closes, self.ahead = read_request(data, sock, server.worker.cfg)
            closes |= server.state.is_draining
            exchange.run(
                environ, closes, partial(end_output, sock) if closes else self.await_request
            )
            return exchange.is_whole and not closes
        except ParseException:
            sock.sendall(error_head(400).closing())
            return False
        finally:
            exchange.release()

    def close(self) -> None:
        self.sock.close()
        self.server.connections.discard(self)
