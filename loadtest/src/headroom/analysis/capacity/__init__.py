"""The search for the capacity: what each run shows, what they show together, and the next rate."""
