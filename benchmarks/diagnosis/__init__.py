"""Whether the diagnosis and `make compare` are right, on faults that we planted."""
