"""What passes between the command and its Locust processes, and how its secrets are masked."""
