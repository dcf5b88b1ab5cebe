"""What is added to Locust's two HTTP clients. `clients.py`, one level up, installs it."""
