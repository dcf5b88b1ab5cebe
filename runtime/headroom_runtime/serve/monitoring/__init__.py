"""What `serve` gathers from the other processes and passes on: logs, metrics and profiles."""
