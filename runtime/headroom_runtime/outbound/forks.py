"""A forked child gets no connection of its parent's, or each would read the other's replies."""

import os
from typing import Any
from weakref import WeakSet

clients = WeakSet[Any]()
_inherited: list[object] = []  # kept, as closing one would touch the parent's event loop


def _start_again() -> None:
    for client in clients:
        client.hosts.clear()
        for transport in (client._transport, *client._mounts.values()):
            if pool := getattr(transport, "_pool", None):
                _inherited.append(pool._connections)
                pool._connections, pool._requests = [], []


os.register_at_fork(after_in_child=_start_again)
