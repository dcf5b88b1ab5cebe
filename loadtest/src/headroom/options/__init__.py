"""What the user tells the command: flags, capacity.toml, Locust's tags, and Ctrl-C."""
