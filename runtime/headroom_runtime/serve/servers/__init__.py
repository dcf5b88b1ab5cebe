"""nginx and supervisord, and their configuration files."""
