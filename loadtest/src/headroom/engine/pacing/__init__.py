"""Sends each request when it is due, and notices when the generator itself is late."""
