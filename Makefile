.DEFAULT_GOAL := help
.PHONY: help tools demo lint test-quick test test-cluster bench bench-ordinary bench-overload bench-generator bench-find bench-diagnosis bench-data bench-scenario bench-scale bench-memory profile soak shootout shootout-page

# Debian keeps nginx in sbin, which is not on an ordinary user's PATH.
export PATH := $(CURDIR)/.tools/bin:$(PATH):/usr/sbin
# The tests start hundreds of processes, and each would compile its imports again.
unexport PYTHONDONTWRITEBYTECODE

help:
	@awk -F ':.*## ' '/^[a-z-]+:.*## / {printf "make %-16s %s\n", $$1, $$2}' $(MAKEFILE_LIST)

# macOS's make looks for a command on the PATH that it began with; `env` looks on the one above.
tools:
	@scripts/install-tools.sh
	@env uv sync --quiet

demo: tools ## generate a service, serve it, load it and print a verdict [ANSWERS="framework=fastapi"]
	@scripts/demo.sh $(ANSWERS)

lint: tools ## check style and types
	.venv/bin/ruff check
	.venv/bin/ruff format --check
	.venv/bin/mypy

QUICK_TESTS := benchmarks/test_shootout_page docs/test_readme nginx/test_forwarding \
	insides/test_insides release/test_names template/test_generation test_floors \
	$(addprefix loadtest/analysis/test_,diagnosis sizing verdict) \
	$(addprefix loadtest/,engine/test_pacing options/test_config report/test_reports \
		wire/test_tally test_imports test_manual test_result) \
	$(addprefix runtime/,test_importing admission/test_adapters admission/test_simulated \
		config/test_settings test_plan telemetry/test_metrics worker/differential/test_against_stock)

test-quick: lint ## the decisions, the manual and a few real servers, in under three minutes
	.venv/bin/pytest -n 3 -m "not alone" $(QUICK_TESTS:%=tests/%.py)

# uv links what is in its cache into each new environment. So bytecode made there once saves every
# generated project from compiling its libraries again. uv allows none among a wheel's scripts, and
# a few files are not valid Python.
test: export UV_CACHE_DIR := $(CURDIR)/.tools/uv-cache
test: lint ## run every test that needs no cluster
	@.venv/bin/python -m compileall -qq -j0 -x '\.data/' "$$UV_CACHE_DIR"/archive-* || true
	@scripts/install-tools.sh openssl ip pgbouncer systemd-analyze chromium
	@scripts/install-conda-tools.sh
	@scripts/install-chart-tools.sh
	.venv/bin/pytest --ignore tests/cluster -n 4 --dist worksteal -m "not alone"
	.venv/bin/pytest --ignore tests/cluster -m alone

test-cluster: tools ## test the image, compose and the chart on a real engine and cluster [KIND_CLUSTER=name]
	scripts/test-cluster.sh

bench: tools ## speed, beside the textbook stack [ARGS="--framework flask --runs 1"]
	@.venv/bin/python -m benchmarks.speed $(ARGS)

bench-ordinary: tools ## healthy workloads, beside the stock servers [ARGS="--only crashes --model gevent"]
	@.venv/bin/python -m benchmarks.ordinary $(ARGS)

bench-overload: tools ## three times its capacity in many shapes, and the recovery [ARGS="--only def --runs 1"]
	@.venv/bin/python -m benchmarks.overload $(ARGS)

bench-generator: tools ## the load tool, beside stock Locust and vegeta, which needs Go [ARGS=speed]
	@test -x .tools/bin/vegeta || GOBIN="$(CURDIR)/.tools/bin" go install github.com/tsenart/vegeta/v12@v12.13.0
	@.venv/bin/python -m benchmarks.generator $(ARGS)

bench-find: tools ## whether three runs of a new service's `make find` agree [ARGS="--framework flask"]
	@.venv/bin/python -m benchmarks.agreement $(ARGS)

bench-diagnosis: tools ## the diagnosis and `make compare`, on planted faults [ARGS="--only causes"]
	@.venv/bin/python -m benchmarks.diagnosis $(ARGS)

bench-data: tools ## seeding, proven indexes and the gate on migrations [ARGS="--only seeding"]
	@.venv/bin/python -m benchmarks.data $(ARGS)

bench-scenario: tools ## a scenario's capacity beside its log's, and large descriptions [ARGS="--only size"]
	@.venv/bin/python -m benchmarks.scenario $(ARGS)

bench-memory: tools ## memory, idle and under load; the chart's defaults come from it [ARGS="--preload flask"]
	@.venv/bin/python -m benchmarks.memory $(ARGS)

bench-scale: tools ## 1, 2 and 4 replicas on the test cluster; `scripts/test-cluster.sh down` stops it
	@$(if $(KIND_CLUSTER),,scripts/test-cluster.sh up)
	@scripts/test-cluster.sh run .venv/bin/python -m benchmarks.scale $(ARGS)

shootout: tools ## every server beside ours, in under an hour [ARGS="--contender 'ours-*' --workload hello"]
	@.venv/bin/python -m benchmarks.shootout $(ARGS)

shootout-page: tools ## draw docs/shootout.md, or a run's page [ARGS="build/shootout/RUN.jsonl [--publish]"]
	@.venv/bin/python -m benchmarks.shootout.publish $(ARGS)

profile: tools ## where the CPU time of a request goes
	@.venv/bin/python -m benchmarks.profile $(ARGS)

soak: tools ## ten minutes of load; memory and open files before and after
	@.venv/bin/python -m benchmarks.soak $(ARGS)
