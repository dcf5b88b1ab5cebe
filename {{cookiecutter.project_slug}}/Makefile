.DEFAULT_GOAL := help
.PHONY: help install follow install-loadtest dev debug serve job test lint format scenario capacity find compare unvendor

BIN := .venv/bin
HEADROOM := loadtest/.venv/bin/headroom
HEADROOM_RUNTIME := $(BIN)/python -m headroom_runtime
# $(value) and the shell's quotes keep a URL's & and $ as text.
override URL := $(value URL)
export URL
# A flag would beat the same key in capacity.toml.
PROCESSES := $(if $(shell grep -Es '^[ "]*processes' loadtest/capacity.toml),,--processes auto)
# $(call load,COMMAND): run `headroom COMMAND` against URL, or else against a `serve` of its own.
load = $(if $(URL),$(HEADROOM) $1 --base-url "$$URL",$(WITH) $(HEADROOM_RUNTIME) trial $(HEADROOM) $1)

# To start a server for the tests and loads, put this in a file in make/:
# WITH += $(BESIDE) PORT 'COMMAND'
BESIDE := $(HEADROOM_RUNTIME) beside
WITH :=
# After `make unvendor`, the load tool follows the runtime's commit.
FOLLOW := $(if $(wildcard loadtest/src),,follow)
# The database's file sets SERVE_WITH.
include $(wildcard make/*.mk)

help:
	@awk -F ':.*## ' '/^[a-z-]+:.*## / {printf "make %-10s %s\n", $$1, $$2}' $(MAKEFILE_LIST)

install:
	@command -v uv >/dev/null || { echo "uv is missing: pipx install uv, or brew install uv" >&2; exit 2; }
	@test -x $(BIN)/serve || echo "Installing the service in .venv, the first time only" >&2
	@uv sync --quiet

follow: install
	@$(HEADROOM_RUNTIME) follow

install-loadtest: install $(FOLLOW)
	@test -x $(HEADROOM) || echo "Installing the load tool in loadtest/.venv, the first time only" >&2
	@uv sync --quiet --project loadtest

dev: install ## serve with one worker, and reload on change
	@WEB_CONCURRENCY=1 GRACEFUL_TIMEOUT=2s exec $(WITH) $(SERVE_WITH) $(BIN)/serve --reload

debug: install ## run the app alone, for breakpoint() [DEBUGGER="-m debugpy --listen 5678"]
	@exec $(WITH) $(SERVE_WITH) $(BIN)/python $(DEBUGGER) -m headroom_runtime debug

serve: install ## serve as in production
	@exec $(WITH) $(SERVE_WITH) $(BIN)/serve

job: install ## run one function with the service's settings: ARGS="{{ cookiecutter.__package }}.jobs:tidy"
	@exec $(WITH) $(SERVE_WITH) $(BIN)/job $(ARGS)

test: install ## run the tests
	@exec $(WITH) $(BIN)/pytest

lint: install ## check style and types
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy

format: install ## fix the style
	$(BIN)/ruff check --fix
	$(BIN)/ruff format

scenario: export HEADROOM_DESCRIBE := $(HEADROOM_RUNTIME) describe
scenario: install-loadtest ## write a load test from the app's routes [URL=...] [ARGS="--writes --login USER --traffic FILE"]
	@exec $(if $(URL),$(HEADROOM) scenario "$$URL",$(call load,scenario)) $(ARGS)

capacity: install-loadtest ## does it hold loadtest/capacity.toml? [URL=...] [ARGS="--rate 500"]
	@exec $(call load,check) $(PROCESSES) $(ARGS)

find: install-loadtest ## the highest rate that one replica holds [APP_CPUS=1] [URL=...] [ARGS="--target 3000"]
	@exec $(call load,find) $(PROCESSES) $(ARGS)

compare: export HEADROOM_BASE := $(or $(value BASE),main)
compare: install-loadtest ## what does each route cost now, and on another commit? [BASE=main]
	@exec $(WITH) $(HEADROOM_RUNTIME) compare --base="$$HEADROOM_BASE" \
		--serve=$(BIN)/serve $(HEADROOM) compare $(PROCESSES) $(ARGS)

# This moves a service off an older runtime too, so it uses a name that those have.
unvendor: export HEADROOM_FROM := $(value FROM)
unvendor: install ## delete the copies of the two packages, and depend on them: FROM=GIT_URL@REF
	@exec uv run --quiet --no-sync --with tomlkit python -m headroom_runtime.vendoring.unvendor
