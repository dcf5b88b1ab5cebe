#!/usr/bin/env bash
# Run tests/cluster on a real Docker engine and Kubernetes cluster.
#   test-cluster.sh [PYTEST ARGUMENTS]   start both, test, and stop them; if they run, use and leave them
#   test-cluster.sh up | down            keep them between runs
#   test-cluster.sh run COMMAND...       run docker, kubectl, helm or make against them
# With KIND_CLUSTER=NAME it starts nothing, and uses your Docker and that kind cluster.
set -euo pipefail
cd "$(dirname "$0")/.."
scripts=$PWD/scripts/cluster
compiler=

use_kind() {
  local tool
  for tool in docker helm kind kubectl; do
    command -v $tool >/dev/null || { echo "KIND_CLUSTER is set, but $tool is missing" >&2 && exit 2; }
  done
  if ! kind get clusters | grep -xF -- "$KIND_CLUSTER" >/dev/null; then
    echo "KIND_CLUSTER: there is no cluster \"$KIND_CLUSTER\"; see kind get clusters" >&2
    exit 2
  fi
  export TEST_CONTEXT=kind-$KIND_CLUSTER
}

use_sandbox() {
  if [[ $EUID != 0 || ! -f /sys/fs/cgroup/cpu/tasks || ! -f /etc/debian_version ]]; then
    echo "The built-in cluster needs root on Debian with cgroup v1. Name your own instead:" >&2
    echo "  kind create cluster --name headroom && make test-cluster KIND_CLUSTER=headroom" >&2
    exit 2
  fi
  # shellcheck source=cluster/common.sh
  . "$scripts/common.sh"
  export PATH=$scripts/bin:$PATH TEST_CONTEXT=test BASE_IMAGE=localhost/python:3.13-slim
}

is_up() {
  [[ -f $WORK/cluster/ready ]] && "$scripts/sandbox.sh" pid "$WORK/cluster" &&
    "$scripts/sandbox.sh" pid "$WORK/docker"
} >/dev/null

up() {
  echo "Starting Docker and Kubernetes in $WORK"
  mkdir -p "$WORK"
  # It takes minutes, so it gets the CPU that the rest leaves. The cluster starts it when it is done.
  if [[ -n ${THOROUGH-} ]]; then
    set -m
    nice -n 19 "$scripts/install.sh" metrics &>"$WORK/metrics-server.log" </dev/null &
    compiler=$!
    set +m
  fi
  "$scripts/install.sh" conda &
  local conda=$!
  "$scripts/install.sh" apt
  "$scripts/docker.sh" up
  "$scripts/base-image.sh" "$BASE_IMAGE" >/dev/null &
  local base=$!
  wait $conda
  "$scripts/cluster.sh" up
  wait $base
  echo "Started after $SECONDS s"
}

finish_compiling() {
  [[ -n $compiler ]] || return 0
  wait "$compiler" || die "metrics-server did not compile: $(tail -n5 "$WORK/metrics-server.log")"
  compiler=
}

down() {
  if [[ -n $compiler ]]; then kill -- "-$compiler" 2>/dev/null || true; fi
  "$scripts/cluster.sh" down
  "$scripts/docker.sh" down
}

run_tests() {
  if (($#)); then
    .venv/bin/pytest "$@"
    return
  fi
  # These mostly wait for pods, so more of them run at once than there are cores.
  .venv/bin/pytest tests/cluster -n 4 --dist loadgroup -m "not alone"
  finish_compiling
  .venv/bin/pytest tests/cluster -m alone
}

if [[ -n ${KIND_CLUSTER-} && ${1-} != up && ${1-} != down ]]; then use_kind; else use_sandbox; fi
case ${1-} in
  up)
    is_up && exit
    trap down EXIT
    THOROUGH=1 up # any test may follow
    finish_compiling
    trap - EXIT
    ;;
  down) down ;;
  run) exec "${@:2}" ;;
  *)
    if [[ -z ${KIND_CLUSTER-} ]] && ! is_up; then
      trap down EXIT
      up
    fi
    run_tests "$@"
    ;;
esac
