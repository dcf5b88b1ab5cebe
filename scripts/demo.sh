#!/usr/bin/env bash
# Generate a service in build/demo, and run its `make capacity`. Arguments are answers: KEY=VALUE.
set -euo pipefail
cd "$(dirname "$0")/.."

# Someone may have begun real work in the last one.
if [[ -e build/demo ]]; then mv build/demo "$(mktemp -d build/demo-before.XXXX)"; fi
.venv/bin/cookiecutter . --no-input -o build project_name=Demo "$@" project_slug=demo >/dev/null
echo "Generated a service in build/demo"
make --no-print-directory -C build/demo capacity
