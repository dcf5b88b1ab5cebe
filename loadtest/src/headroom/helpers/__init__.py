"""What a locustfile from `headroom scenario` imports. It works under plain Locust too.

Nothing here imports Locust, because the command tries this code with a client of its own.
"""
