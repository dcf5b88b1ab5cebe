"""Capacity verdicts for HTTP services. The README maps the modules."""
