"""What a load asked of its copy of the database, and which index would help."""
