"""Metrics, costs and traces, for any kind of worker."""
