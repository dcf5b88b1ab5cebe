"""Recognise what cannot work under gevent or on several workers, and say what to set."""
