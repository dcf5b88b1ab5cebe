"""The `serve` command: nginx and gunicorn under supervisor. Start reading at cli.py."""
