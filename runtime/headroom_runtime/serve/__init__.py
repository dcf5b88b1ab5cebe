"""The `serve` and `job` processes. Start reading at cli.py."""
