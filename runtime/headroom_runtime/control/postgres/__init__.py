"""The database that a load runs on: its rows, its migrations and its statements."""
