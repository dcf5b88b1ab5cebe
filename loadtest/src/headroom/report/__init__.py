"""Draws a result: on the terminal, and in the files that were asked for."""
