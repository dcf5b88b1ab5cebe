"""Serves an app with nginx, gunicorn and supervisor. worker/request.py follows one request."""
