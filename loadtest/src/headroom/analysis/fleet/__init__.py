"""From a measured capacity to the replicas that a target needs."""
