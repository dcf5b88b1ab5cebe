"""More load than a service can take, and its recovery."""
