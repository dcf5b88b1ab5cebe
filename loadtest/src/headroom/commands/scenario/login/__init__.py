"""Finds how to sign up and log in."""
