"""The code that runs inside Locust processes.

Nothing outside this package may import it: importing Locust patches the whole interpreter.
"""
