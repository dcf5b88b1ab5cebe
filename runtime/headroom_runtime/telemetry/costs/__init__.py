"""What each route costs, and where in the code. None of it runs unless METRICS_BIND is set."""
