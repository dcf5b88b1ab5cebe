"""PostgreSQL for the service. Import nothing here: psycopg must load after gevent has patched."""
