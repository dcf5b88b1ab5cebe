"""What each request costs. None of it runs unless METRICS_BIND is set."""
