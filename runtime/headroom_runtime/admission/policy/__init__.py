"""The pure rules that the queues follow."""
