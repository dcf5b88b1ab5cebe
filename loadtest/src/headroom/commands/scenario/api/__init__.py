"""What can be read about an API: its description, its replies and its real traffic."""
