"""Says why a run broke its limits. `observer` reads the service's /profile; the rest is pure."""
