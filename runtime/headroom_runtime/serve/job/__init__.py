"""The `job` command."""
