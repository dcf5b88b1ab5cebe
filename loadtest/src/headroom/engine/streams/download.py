"""Takes a body from the network as fast as it comes, so that its reader's pace does not matter."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import gevent
from gevent.event import Event

_MOST_UNREAD = 4 * 2**20


@dataclass
class Body:
    """What each client supplies."""

    header: Callable[[str], str]
    unread: bytearray
    pull: Callable[[], bytes | None]
    """The next piece, or None at the end."""
    close: Callable[[], None]


class Follower(Protocol):
    @property
    def may_hang_up(self) -> bool: ...

    def on_piece(self, piece: bytes) -> None: ...

    def on_end(self, error: BaseException | None) -> None: ...


class Download:
    def __init__(self, body: Body, follower: Follower) -> None:
        self._body, self._follower = body, follower
        self._progress, self._room = Event(), Event()
        self._error: BaseException | None = None
        self._readers = 0
        self._is_left = self.has_ended = False
        self.held_up = 0.0
        """Seconds in which the locustfile let too much lie unread."""
        self._received = len(body.unread)
        self._pump = gevent.spawn(self._run, bytes(body.unread))

    def wait(self) -> bool:
        """For the reader: until something has happened. False if the body had ended already."""
        if self._error:
            raise self._error
        if self.has_ended:
            return False
        self._readers += 1
        self._is_left = False
        self._progress.clear()
        self._room.set()
        try:
            self._progress.wait()
        finally:
            self._readers -= 1
        return True

    def leave(self) -> None:
        """The locustfile has moved on. It hangs up on a stream that it has read from.

        Anything else is still followed to its end, as its cost and its faults are the server's.
        """
        if self._readers:
            return
        self._is_left = True
        self._room.set()
        has_read = self._received > len(self._body.unread)
        if has_read and self._follower.may_hang_up:
            self.end()

    def end(self, error: BaseException | None = None) -> None:
        if self.has_ended:
            return
        self.has_ended, self._error = True, error
        if self._pump is not gevent.getcurrent():
            self._pump.kill(block=False)
        self._body.close()
        self._follower.on_end(error)
        self._progress.set()

    def abandon(self) -> None:
        """The run is over. Its reader is left waiting, as it is about to be ended too."""
        self._pump.kill(block=False)
        self._body.close()

    def join(self) -> None:
        self._pump.join()

    def _run(self, first: bytes) -> None:
        try:
            self._follower.on_piece(first)
            while (piece := self._body.pull()) is not None:
                self._body.unread += piece
                self._received += len(piece)
                self._follower.on_piece(piece)
                self._progress.set()
                if len(self._body.unread) > _MOST_UNREAD:
                    self._make_room()
        except Exception as error:
            self.end(error)
        self.end()

    def _make_room(self) -> None:
        began = time.perf_counter()
        self._room.clear()
        if not self._is_left:
            gevent.sleep(0)  # a reader that keeps up has its turn
            if len(self._body.unread) > _MOST_UNREAD and not self._readers:
                self._room.wait()
                self.held_up += time.perf_counter() - began
        if self._is_left:
            self._received -= len(self._body.unread)
            self._body.unread.clear()
