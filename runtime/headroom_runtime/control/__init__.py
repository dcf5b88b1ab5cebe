"""What runs in `serve` itself, once cli.py has taken charge of the signals."""
