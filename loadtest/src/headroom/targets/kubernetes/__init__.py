"""A service in a cluster. Everything goes through kubectl."""
