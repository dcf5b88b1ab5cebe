from alembic import command

from headroom_runtime.postgres.migrate import alembic_config


def test_the_migrations_match_the_models():
    """If this fails, run `make migration NAME="..."`."""
    command.check(alembic_config())


def test_every_migration_can_be_undone(database):
    command.downgrade(alembic_config(), "base")
    left = database.execute("SELECT tablename FROM pg_tables WHERE schemaname = 'public'")
    command.upgrade(alembic_config(), "head")
    assert left.fetchall() == [("alembic_version",)]
