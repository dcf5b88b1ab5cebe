"""What the command learns of a locustfile without importing it."""
