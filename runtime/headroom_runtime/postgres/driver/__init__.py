"""What our connections add to those of psycopg and SQLAlchemy."""
