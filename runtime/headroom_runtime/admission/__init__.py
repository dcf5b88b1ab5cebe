"""Who waits, who runs and who is refused. The shedder, the pacer and both queues are pure."""
