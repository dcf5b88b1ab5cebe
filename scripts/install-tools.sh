#!/usr/bin/env bash
# Install whichever of these programs is missing. Default: uv nginx wrk postgres.
set -euo pipefail
cd "$(dirname "$0")/.."
PATH=$PWD/.tools/bin:$PATH:/usr/sbin

present() {
  case $1 in
    postgres) command -v initdb || compgen -G '/usr/lib/postgresql/*/bin/initdb' ;;
    venv) python3 -c 'import ensurepip' ;;
    *) command -v "$1" ;;
  esac &>/dev/null
}

debian_package() {
  case $1 in
    ip) echo iproute2 ;;
    systemd-analyze) echo systemd ;;
    nginx) echo nginx-light ;;
    postgres) echo postgresql ;;
    venv) echo python3-venv ;;
    *) echo "$1" ;;
  esac
}

install_packages() {
  echo "Installing $*" >&2
  if command -v apt-get >/dev/null; then
    local as_root=() packages=() name
    ((EUID == 0)) || as_root=(sudo)
    for name; do packages+=("$(debian_package "$name")"); done
    "${as_root[@]}" apt-get update -qq
    "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
      apt-get install -qq --no-install-recommends "${packages[@]}" >/dev/null
  elif command -v brew >/dev/null; then
    brew install "${@/#postgres/postgresql}"
  else
    echo "There is no apt-get or brew here. Install these yourself, then try again: $*" >&2
    exit 2
  fi
}

# Into this checkout, so that nothing of the user's Python changes.
install_uv() {
  present venv || install_packages venv
  echo "Installing uv into .tools/" >&2
  python3 -m venv .tools/uv
  .tools/uv/bin/pip install --quiet --disable-pip-version-check uv
  mkdir -p .tools/bin
  ln -sf ../uv/bin/uv ../uv/bin/uvx .tools/bin/
}

(($#)) || set -- uv nginx wrk postgres
missing=()
for name; do
  if present "$name"; then continue; fi
  if [[ $name == uv ]]; then install_uv; else missing+=("$name"); fi
done
((${#missing[@]} == 0)) || install_packages "${missing[@]}"
