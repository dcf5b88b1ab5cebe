"""`headroom compare`: `turns` loads two versions of a service in turn, and `judge` is pure."""
