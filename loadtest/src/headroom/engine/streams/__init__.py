"""Follows a streamed reply to its end, whatever the locustfile does with it."""
