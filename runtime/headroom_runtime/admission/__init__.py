"""Who waits, who runs and who is refused. The shedder, the pace and both queues are pure."""
