"""The database that make has given to a service on this machine."""
