"""The load generator: starts Locust processes, here or in pods, and directs them."""
