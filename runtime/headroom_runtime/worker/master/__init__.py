"""What the runtime adds to gunicorn's master."""
