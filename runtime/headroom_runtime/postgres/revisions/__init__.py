"""What `migrate` adds to Alembic."""
