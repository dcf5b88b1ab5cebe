"""Build a server's environment, once. Servers that need the very same one share it."""

import hashlib
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path
from string import Template

from benchmarks.shootout.entries import Server
from benchmarks.stacks import ROOT

CACHE = ROOT / ".tools/shootout"
APPS = Path(__file__).with_name("apps")


def install(server: Server, cache: Path) -> Path:
    packages = server.requirements.split()
    _install_debian(server.debian.split())
    recipe = repr((server.python, sys.version_info[:2], packages, server.build))
    env = cache / hashlib.sha256(recipe.encode()).hexdigest()[:12]
    if not (env / "ready").exists():
        shutil.rmtree(env, ignore_errors=True)
        env.mkdir(parents=True)
        if server.python:
            _run(
                "uv",
                "venv",
                "--quiet",
                "--no-project",
                "-p",
                find_python(server.python, cache),
                env,
            )
        if packages:
            pip_install = ["uv", "pip", "install", "--quiet", "--compile-bytecode"]
            _run(*pip_install, "-p", env / "bin/python", *packages)
        (env / "ready").touch()
    if server.build:  # every time, as its source is ours and may have changed
        _run(*fill(server.build, env=env, apps=APPS))
    return env


def fill(command: str, **values: object) -> list[str]:
    return [Template(word).substitute(values) for word in shlex.split(command)]


def versions(server: Server, env: Path) -> dict[str, str]:
    found: dict[str, str] = {}
    if server.python:
        wanted = server.requirements.replace("_", "-")
        found |= python_versions(env, re.findall(r"[a-z][\w-]*", wanted))
    if server.version:
        found[server.version.split()[0]] = program_version(server.version)
    return found


def python_versions(env: Path, names: list[str]) -> dict[str, str]:
    python = env / "bin/python"
    script = "import platform as p; print(p.python_implementation(), p.python_version())"
    implementation, version = _run(python, "-c", script).split()
    listed = json.loads(_run("uv", "pip", "list", "--quiet", "--format=json", "-p", python))
    installed = {package["name"]: package["version"] for package in listed}
    return {implementation: version} | {n: installed[n] for n in names if n in installed}


def program_version(command: str) -> str:
    # wrk prints its version and exits 1.
    done = subprocess.run(command.split(), capture_output=True, text=True)
    number = re.search(r"\d+(\.\d+)+", done.stdout + done.stderr)
    return number[0] if number else "unknown"


def find_python(wanted: str, cache: Path) -> str | Path:
    if wanted == "ours":
        return sys.executable
    if wanted.startswith("/") or not shutil.which("micromamba"):
        return wanted  # uv finds or fetches it
    prefix = cache / f"python-{wanted}"
    if not (prefix / "bin/python").exists():
        _run("micromamba", "create", "-qy", "-p", prefix, "-c", "conda-forge", f"python={wanted}")
    return prefix / "bin/python"


def _install_debian(packages: list[str]) -> None:
    def is_installed(package: str) -> bool:
        query = ["dpkg-query", "--show", "--showformat=${db:Status-Status}", package]
        return subprocess.run(query, capture_output=True).stdout == b"installed"

    # Elsewhere they have other names: the build then says what it lacks.
    if shutil.which("dpkg-query") and (missing := [p for p in packages if not is_installed(p)]):
        _run(ROOT / "scripts/install-tools.sh", *missing)


def _run(*command: str | Path) -> str:
    environ = {name: value for name, value in os.environ.items() if name != "VIRTUAL_ENV"}
    return subprocess.check_output(
        command, stderr=subprocess.STDOUT, text=True, env=environ, timeout=1800
    )
