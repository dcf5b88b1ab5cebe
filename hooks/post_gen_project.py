"""Add the parts that the answers chose. A file that exists is never replaced, or deleted."""

import json
import re
import shlex
import shutil
from collections.abc import Iterator
from hashlib import sha256
from pathlib import Path

ANSWERS = json.loads(r"""{{ cookiecutter | tojson }}""")
TEMPLATE = Path(json.loads(r""" {{ "." | absolute | tojson }} """))

VENDORED = re.compile(r"runtime/.*|nginx/[^/]*\.conf|loadtest/(src/.*|LICENSE|README.md|.*\.toml)")
# Rendered files that only some answers want: one folder for each name in `chosen_parts`.
RENDERED_PARTS = Path("_parts")
# Plain files, copied from the template's top level. An allow-list, as a checkout holds caches too.
PLAIN = (
    "docs/*.md",
    "docs/images/scale.svg",
    "k8s/.helmignore",
    "k8s/templates/**/*",
    "loadtest/.dockerignore",
    "loadtest/Dockerfile",
    "loadtest/LICENSE",
    "loadtest/README.md",
    "loadtest/pyproject.toml",
    "loadtest/src/**/*",
    "nginx/*.conf",
    "nginx/custom/README.md",
    "runtime/LICENSE",
    "runtime/README.md",
    "runtime/*.conf",
    "runtime/*.py",
    "runtime/pyproject.toml",
    "runtime/headroom_runtime/**/*",
)
LEFT_BY_TOOLS = re.compile(r"(.*/)?(__pycache__/.*|\.DS_Store)")
ABOUT_THE_TEMPLATE = re.compile(
    r"docs/(answers|architecture|benchmarks|cluster-tests|shootout.*|tutorial)\.md"
)
# A plain file is left out unless the answers chose every part whose pattern it starts with.
ONLY_FOR = {
    "flask": r"runtime/.*/(wsgi/|gevent_worker|on_gevent|thread_worker|sync_pool)",
    "fastapi": r"runtime/.*/(asgi/|uvicorn_worker|on_asyncio|postgres/async_pool)",
    "postgres": r"runtime/.*/postgres/|k8s/templates/database/|docs/.*database",
    "kubernetes": r"k8s/|docs/(deployment|drills|images/)",
}


def chosen_parts() -> list[str]:
    """Where two parts have the same file, the earlier wins."""
    general = [ANSWERS["framework"], *(["kubernetes"] if ANSWERS["kubernetes"] else []), "always"]
    if ANSWERS["database"] == "none":
        return general
    return [*(f"{part}-postgres" for part in general[:-1]), "postgres", *general]


def files(root: Path, pattern: str) -> Iterator[tuple[Path, Path]]:
    for source in sorted(root.glob(pattern)):
        target = source.relative_to(root)
        if source.is_file() and not LEFT_BY_TOOLS.fullmatch(target.as_posix()):
            yield source, target


def is_wanted(name: str, parts: list[str]) -> bool:
    needs = {part for part, pattern in ONLY_FOR.items() if re.match(pattern, name)}
    return needs <= set(parts) and not ABOUT_THE_TEMPLATE.fullmatch(name)


def content_of(source: Path) -> bytes:
    content = source.read_bytes()
    return content if b"\0" in content else content.replace(b"\r\n", b"\n")


def write_if_missing(content: bytes, target: Path) -> None:
    if not (target.exists() or target.is_symlink()):
        target.parent.mkdir(parents=True, exist_ok=True)
        target.write_bytes(content)


def manifest(plain: dict[Path, bytes]) -> bytes:
    """In sha256sum's format. `make unvendor` deletes these files, unless one was edited."""
    names = sorted(path.as_posix() for path in plain if VENDORED.fullmatch(path.as_posix()))
    return "".join(f"{sha256(plain[Path(x)]).hexdigest()}  {x}\n" for x in names).encode()


def is_for_comparison() -> bool:
    """`cruft update` and `cruft diff` generate into a folder that they then delete."""
    return "_commit" in ANSWERS and TEMPLATE.name == "repo"


def main() -> None:
    parts = chosen_parts()
    for part in parts:
        for source, target in files(RENDERED_PARTS / part, "**/*"):
            write_if_missing(content_of(source), target)
    shutil.rmtree(RENDERED_PARTS)
    plain = {
        target: content_of(source)
        for pattern in PLAIN
        for source, target in files(TEMPLATE, pattern)
        if is_wanted(target.as_posix(), parts)
    }
    # The service may keep a CHANGELOG.md of its own, so the template's joins the manual.
    changelog, updating = Path("docs/changelog.md"), Path("docs/updating.md")
    plain[changelog] = content_of(TEMPLATE / "CHANGELOG.md").replace(b"](docs/", b"](")
    plain[updating] = plain[updating].replace(b"](../CHANGELOG.md", b"](changelog.md")
    dashboard = Path("k8s/dashboard.json")  # Helm can read only what is in the chart
    place = dashboard if "kubernetes" in parts else Path(dashboard.name)
    plain[place] = content_of(TEMPLATE / dashboard)
    plain[Path("runtime/copies.sha256")] = manifest(plain)
    for target, content in plain.items():
        write_if_missing(content, target)

    if is_for_comparison():
        return
    print("\nYour service is ready. It needs uv and nginx. Next:\n")
    print(f"  cd {shlex.quote(str(Path.cwd()))}")
    print("  make dev        # serve it at http://127.0.0.1:8000, and reload on change")
    print("  make capacity   # load it in production mode, and get a verdict\n")


if __name__ == "__main__":
    main()
