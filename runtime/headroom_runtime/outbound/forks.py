"""A forked child gets no connection of its parent's, or each would read the other's replies."""

import os
from functools import cache
from typing import Any
from weakref import WeakSet

from headroom_runtime.outbound.call import Hosts

_clients = WeakSet[Any]()
_inherited: list[object] = []  # kept, as closing one would touch the parent's event loop


def reset_in_children(client: Any) -> None:
    _clients.add(client)
    _register()


@cache
def _register() -> None:
    os.register_at_fork(after_in_child=_reset)


def _reset() -> None:
    for client in _clients:
        client.hosts = Hosts()
        client.slots.pools.clear()
        for transport in (client._transport, *client._mounts.values()):
            if pool := getattr(transport, "_pool", None):
                _inherited.append(pool._connections)
                pool._connections, pool._requests = [], []
