"""The WSGI worker on which real threads wait and wake."""
