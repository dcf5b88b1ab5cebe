"""Notice that a worker is blocked, stuck or worn out, and say so."""
