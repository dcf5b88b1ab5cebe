"""HTTP/1.1 between nginx and an ASGI app."""
