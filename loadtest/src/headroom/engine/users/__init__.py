"""The locustfile's users: loading them, choosing their tasks, and keeping a pool of them."""
