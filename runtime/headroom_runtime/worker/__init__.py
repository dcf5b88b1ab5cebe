"""What runs inside gunicorn. Its master imports some of this, so nothing here imports the app."""
