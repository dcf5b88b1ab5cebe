"""What the database that was measured adds to a verdict."""
