#!/usr/bin/env bash
# Put what the tests take from conda-forge in .tools/. Safe to run again.
set -euo pipefail
tools=$(cd "$(dirname "$0")/.." && pwd)/.tools
PATH=$tools/bin:$PATH
mkdir -p "$tools/bin"

has() { command -v "$1" >/dev/null; }

create() { micromamba create -qy -p "$tools/$1" --override-channels -c conda-forge "${@:2}"; }

# program NAME [PACKAGE]: one that is on PATH already will do.
program() {
  has "$1" && return
  create "$1" "${2:-$1}"
  ln -sf "../$1/bin/$1" "$tools/bin/$1"
}

if ! has micromamba; then
  echo "micromamba is missing. It fetches Helm, actionlint, and conda-forge's Python and nginx." >&2
  if [[ -n ${CI-} ]] || ! has helm; then
    echo "Install it (brew install micromamba, or see mamba.readthedocs.io), then try again." >&2
    exit 2
  fi
  echo "Tests that need a missing one will be skipped." >&2
  exit
fi

program helm kubernetes-helm
program actionlint
program redis-server
program shellcheck # actionlint checks a workflow's scripts with it
# With no versions, so a fresh checkout gets the newest. Delete the folder to catch up.
[[ -x $tools/newest/bin/python && -x $tools/newest/bin/nginx ]] || create newest python nginx
