#!/usr/bin/env bash
# Put the tools that tests/k8s needs in .tools/bin, unless they are on PATH. Safe to run again.
set -euo pipefail
tools=$(cd "$(dirname "$0")/.." && pwd)/.tools
PATH=$tools/bin:$PATH
mkdir -p "$tools/bin"

# from_conda_forge COMMAND PACKAGE
from_conda_forge() {
  command -v "$1" >/dev/null && return
  if ! command -v micromamba >/dev/null; then
    echo "$1 is missing: install it, or install micromamba so that this can fetch $2" >&2
    exit 2
  fi
  micromamba create -qy -p "$tools/$2" -c conda-forge "$2"
  ln -sf "../$2/bin/$1" "$tools/bin/$1"
}

from_conda_forge helm kubernetes-helm
from_conda_forge promtool prometheus
command -v kubernetes-validate >/dev/null ||
  UV_TOOL_DIR=$tools/uv UV_TOOL_BIN_DIR=$tools/bin uv tool install --quiet kubernetes-validate
