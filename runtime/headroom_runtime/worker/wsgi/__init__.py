"""What both WSGI workers share."""
