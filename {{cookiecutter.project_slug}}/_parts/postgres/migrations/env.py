"""Alembic runs this for each of its commands."""

from alembic import context

from headroom_runtime.postgres.migrate import sole_connection

from {{ cookiecutter.__package }}.models import Base

if context.is_offline_mode():  # --sql
    context.configure(dialect_name="postgresql", literal_binds=True)
    with context.begin_transaction():
        context.run_migrations()
else:
    with sole_connection() as connection:
        context.configure(
            connection,
            target_metadata=Base.metadata,
            compare_server_default=True,
            transaction_per_migration=True,
        )
        context.run_migrations()
