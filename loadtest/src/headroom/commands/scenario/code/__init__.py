"""Writes the lines of a locustfile, and tries them against the service."""
