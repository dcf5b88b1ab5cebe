"""What the workers and nginx agree on."""
