"""The ASGI worker: asyncio waits and wakes."""
