"""Who waits, who runs and who is refused. patience, pace, door and line are pure."""
