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
PLAIN_PARTS = {
    "always": [
        "docs/calling-services.md",
        "docs/capacity.md",
        "docs/compare.md",
        "docs/containers.md",
        "docs/diagnosis.md",
        "docs/existing-app.md",
        "docs/headroom.md",
        "docs/jobs.md",
        "docs/locustfiles.md",
        "docs/monitoring.md",
        "docs/operations.md",
        "docs/overload.md",
        "docs/packages.md",
        "docs/recipes.md",
        "docs/scenario.md",
        "docs/settings.md",
        "docs/updating.md",
        "docs/worker-models.md",
        "loadtest/.dockerignore",
        "loadtest/Dockerfile",
        "loadtest/LICENSE",
        "loadtest/README.md",
        "loadtest/pyproject.toml",
        "loadtest/src/headroom/**/*",
        "nginx/*.conf",
        "nginx/custom/README.md",
        "runtime/LICENSE",
        "runtime/README.md",
        "runtime/gunicorn.conf.py",
        "runtime/hatch_build.py",
        "runtime/pyproject.toml",
        "runtime/supervisord.conf",
        "runtime/headroom_runtime/*.py",
        "runtime/headroom_runtime/admission/__init__.py",
        "runtime/headroom_runtime/admission/door.py",
        "runtime/headroom_runtime/admission/episodes.py",
        "runtime/headroom_runtime/admission/handlers.py",
        "runtime/headroom_runtime/admission/line.py",
        "runtime/headroom_runtime/admission/pace.py",
        "runtime/headroom_runtime/admission/patience.py",
        "runtime/headroom_runtime/admission/places.py",
        "runtime/headroom_runtime/admission/pools.py",
        "runtime/headroom_runtime/admission/reports.py",
        "runtime/headroom_runtime/admission/stuck.py",
        "runtime/headroom_runtime/admission/tasks.py",
        "runtime/headroom_runtime/admission/warm.py",
        "runtime/headroom_runtime/adoption/*.py",
        "runtime/headroom_runtime/config/*.py",
        "runtime/headroom_runtime/control/*.py",
        "runtime/headroom_runtime/diagnosis/__init__.py",
        "runtime/headroom_runtime/diagnosis/accounts.py",
        "runtime/headroom_runtime/diagnosis/budget.py",
        "runtime/headroom_runtime/diagnosis/calls.py",
        "runtime/headroom_runtime/diagnosis/clocks.py",
        "runtime/headroom_runtime/diagnosis/profile.py",
        "runtime/headroom_runtime/diagnosis/sampler.py",
        "runtime/headroom_runtime/diagnosis/stacks.py",
        "runtime/headroom_runtime/diagnosis/stream.py",
        "runtime/headroom_runtime/outbound/*.py",
        "runtime/headroom_runtime/py.typed",
        "runtime/headroom_runtime/tracing/__init__.py",
        "runtime/headroom_runtime/tracing/children.py",
        "runtime/headroom_runtime/tracing/errors.py",
        "runtime/headroom_runtime/tracing/provider.py",
        "runtime/headroom_runtime/tracing/server.py",
        "runtime/headroom_runtime/tracing/switch.py",
        "runtime/headroom_runtime/tracing/worker.py",
        "runtime/headroom_runtime/vendoring/*.py",
        "runtime/headroom_runtime/worker/__init__.py",
        "runtime/headroom_runtime/worker/attempts.py",
        "runtime/headroom_runtime/worker/base.py",
        "runtime/headroom_runtime/worker/django_routes.py",
        "runtime/headroom_runtime/worker/exiting.py",
        "runtime/headroom_runtime/worker/forks.py",
        "runtime/headroom_runtime/worker/hazards.py",
        "runtime/headroom_runtime/worker/metrics.py",
        "runtime/headroom_runtime/worker/prefix.py",
        "runtime/headroom_runtime/worker/protocol.py",
        "runtime/headroom_runtime/worker/reserved_file.py",
        "runtime/headroom_runtime/worker/startup_hooks.py",
        "runtime/headroom_runtime/worker/watchdog.py",
        "runtime/headroom_runtime/worker/wear.py",
    ],
    "postgres": [
        "docs/database.md",
        "runtime/headroom_runtime/postgres/__init__.py",
        "runtime/headroom_runtime/postgres/__main__.py",
        "runtime/headroom_runtime/postgres/abandoned.py",
        "runtime/headroom_runtime/postgres/connection.py",
        "runtime/headroom_runtime/postgres/cursor.py",
        "runtime/headroom_runtime/postgres/development.py",
        "runtime/headroom_runtime/postgres/drop_order.py",
        "runtime/headroom_runtime/postgres/fetch.py",
        "runtime/headroom_runtime/postgres/history.py",
        "runtime/headroom_runtime/postgres/local.py",
        "runtime/headroom_runtime/postgres/migrate.py",
        "runtime/headroom_runtime/postgres/pipeline.py",
        "runtime/headroom_runtime/postgres/pool.py",
        "runtime/headroom_runtime/postgres/session_state.py",
        "runtime/headroom_runtime/postgres/settings.py",
        "runtime/headroom_runtime/postgres/statements.py",
        "runtime/headroom_runtime/postgres/transactions.py",
        "runtime/headroom_runtime/postgres/url.py",
    ],
    "flask-postgres": ["runtime/headroom_runtime/postgres/sync_pool.py"],
    "fastapi-postgres": ["runtime/headroom_runtime/postgres/async_pool.py"],
    "kubernetes": [
        "docs/deployment.md",
        "docs/drills.md",
        "docs/images/scale.svg",
        "k8s/.helmignore",
        "k8s/templates/*",
        "k8s/templates/tests/*",
    ],
    "kubernetes-postgres": ["docs/deployment-database.md", "k8s/templates/database/*"],
    "flask": [
        "runtime/headroom_runtime/admission/lanes.py",
        "runtime/headroom_runtime/diagnosis/greenlets.py",
        "runtime/headroom_runtime/tracing/wsgi.py",
        "runtime/headroom_runtime/worker/fresh_greenlets.py",
        "runtime/headroom_runtime/worker/gevent_jobs.py",
        "runtime/headroom_runtime/worker/gevent_worker.py",
        "runtime/headroom_runtime/worker/thread_*.py",
        "runtime/headroom_runtime/worker/wsgi*.py",
    ],
    "fastapi": [
        "runtime/headroom_runtime/admission/threads.py",
        "runtime/headroom_runtime/diagnosis/tasks.py",
        "runtime/headroom_runtime/diagnosis/threads.py",
        "runtime/headroom_runtime/tracing/asgi.py",
        "runtime/headroom_runtime/worker/asgi*.py",
        "runtime/headroom_runtime/worker/asyncio_jobs.py",
        "runtime/headroom_runtime/worker/uvicorn_worker.py",
    ],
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
        if source.is_file() and "__pycache__" not in target.parts and source.name != ".DS_Store":
            yield source, target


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
        for part in parts
        for pattern in PLAIN_PARTS.get(part, [])
        for source, target in files(TEMPLATE, pattern)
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
