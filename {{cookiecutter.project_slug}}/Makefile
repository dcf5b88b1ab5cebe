.DEFAULT_GOAL := help
.PHONY: help install install-loadtest dev serve test lint format capacity find

BIN := .venv/bin
HEADROOM := loadtest/.venv/bin/headroom
# $(value) and the shell's quotes keep a URL's & and $ as text.
override URL := $(value URL)
export URL
# $(call load,COMMAND): run `headroom COMMAND` against URL, or else against a `serve` of its own.
load = $(if $(URL),$(HEADROOM) $1 --base-url "$$URL",$(TRIAL_WITH) $(BIN)/python -m headroom_runtime.trial $(HEADROOM) $1)

# These may set SERVE_WITH and TRIAL_WITH, to commands that start what the service needs.
include $(wildcard make/*.mk)

help:
	@awk -F ':.*## ' '/^[a-z-]+:.*## / {printf "make %-10s %s\n", $$1, $$2}' $(MAKEFILE_LIST)

install:
	@command -v uv >/dev/null || { echo "uv is missing: pipx install uv, or brew install uv" >&2; exit 2; }
	@test -x $(BIN)/serve || echo "Installing the service in .venv, the first time only" >&2
	@uv sync --quiet

install-loadtest: install
	@test -x $(HEADROOM) || echo "Installing the load tool in loadtest/.venv, the first time only" >&2
	@uv sync --quiet --project loadtest

dev: install ## serve with one worker, and reload on change
	@WEB_CONCURRENCY=1 GRACEFUL_TIMEOUT=2s exec $(SERVE_WITH) $(BIN)/serve --reload

serve: install ## serve as in production
	@exec $(SERVE_WITH) $(BIN)/serve

test: install ## run the tests
	$(BIN)/pytest

lint: install ## check style and types
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy

format: install ## mend the style
	$(BIN)/ruff check --fix
	$(BIN)/ruff format

capacity: install-loadtest ## does it hold loadtest/capacity.toml? [URL=...] [ARGS="--rate 500"]
	@exec $(call load,check) $(ARGS)

find: install-loadtest ## the highest rate that it holds [URL=...] [ARGS="--target 3000"]
	@exec $(call load,find) $(ARGS)
