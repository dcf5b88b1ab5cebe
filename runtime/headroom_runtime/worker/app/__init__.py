"""What a worker does for, and about, the app that it has loaded."""
