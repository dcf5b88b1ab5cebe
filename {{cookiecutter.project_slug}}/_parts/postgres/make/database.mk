.PHONY: migrate migration seed db db-up db-down

# With no DATABASE_URL, this runs a command beside a local PostgreSQL.
DATABASE := $(HEADROOM_RUNTIME) database
SERVE_WITH := $(DATABASE) --migrate
export HEADROOM_ROWS := $(value ROWS)
unexport ROWS FROM
override NAME := $(value NAME)

migrate: install ## bring the database up to date
	@exec $(DATABASE) $(BIN)/migrate

migration: export MESSAGE := $(NAME)
migration: install ## write a migration for what changed in models.py: NAME="add shelves"
	@test -n "$$MESSAGE" || { echo 'Say what it does: make migration NAME="add shelves"' >&2; exit 2; }
	@exec $(DATABASE) --migrate $(BIN)/alembic revision --autogenerate --message="$$MESSAGE"
	@echo "Read that file, then run make migrate: a route that needs the change answers 500 until then"

# The URL may hold a password, so it stays off the command line. tomlkit keeps a file's comments.
seed: export HEADROOM_FROM := $(value FROM)
seed: install ## fill the empty development database [ROWS=n], or size loadtest/data.toml FROM=<database URL>
	@exec $(WITH) $(if $(value FROM),uv run -q --no-sync --with tomlkit python -m headroom_runtime seed,\
		$(SERVE_WITH) $(HEADROOM_RUNTIME) seed)

db: install ## open psql on the development database [ARGS="-c 'table books'"]
	@exec $(HEADROOM_RUNTIME) db psql $(ARGS)

db-up: install ## keep the local database running, for an IDE or a script [DB_PORT=5433]
	@exec $(HEADROOM_RUNTIME) db $(if $(DB_PORT),--port="$$DB_PORT") up

db-down: install ## let it stop
	@exec $(HEADROOM_RUNTIME) db down
