"""The API itself: its description, a client for it, its replies and its real traffic."""
