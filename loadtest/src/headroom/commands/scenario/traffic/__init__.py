"""Reads production's logs and a browser's recordings, and sends what they show."""
