"""Says why a run broke its limits, from the replies and from the service's /profile."""
