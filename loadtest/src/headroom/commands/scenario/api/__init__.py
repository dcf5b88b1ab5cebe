"""The API itself: its description, a client for it, and its replies."""
