"""Keep the load tool at the runtime's commit, so that a service names its ref in one place."""

import re
from pathlib import Path

from headroom_runtime.errors import ConfigError
from headroom_runtime.project import read_toml
from headroom_runtime.tooling.programs import exit_on_errors
from headroom_runtime.vendoring.copies import LOAD_PROJECT

PROJECT = """\
[project]
name = "load-test"
version = "0"
requires-python = "{python}"
dependencies = [
    # make keeps this at the commit of headroom-runtime in ../uv.lock.
    "headroom-loadtest @ ",
{added}]

[tool.uv]
compile-bytecode = true # without it the first run spends seconds compiling Locust
"""


def follow_the_runtime(root: Path) -> None:
    locked = {each["name"]: each["source"] for each in read_toml(root / "uv.lock")["package"]}
    if not (source := locked.get("headroom-runtime", {}).get("git")):
        raise ConfigError("loadtest/src is missing, and headroom-runtime does not come from git")
    url, commit = source.partition("?")[0], source.rpartition("#")[2]
    wanted = f'"headroom-loadtest @ git+{url}@{commit}#subdirectory=loadtest"'
    old = (root / LOAD_PROJECT).read_text("utf-8")
    if (new := re.sub(r'"headroom-loadtest @ [^"]*"', lambda _: wanted, old)) != old:
        (root / LOAD_PROJECT).write_text(new, "utf-8")


if __name__ == "__main__":
    with exit_on_errors():
        follow_the_runtime(Path.cwd())
