"""The WSGI worker on which greenlets wait and wake."""
