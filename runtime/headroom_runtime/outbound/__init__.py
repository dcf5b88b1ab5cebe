"""Shared httpx2 clients for calls to other services. See docs/calling-services.md."""

from headroom_runtime.outbound.awaited import async_client
from headroom_runtime.outbound.blocking import client

__all__ = ["async_client", "client"]
