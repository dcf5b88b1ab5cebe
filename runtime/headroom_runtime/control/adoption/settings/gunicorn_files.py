"""Carry over what an app's own gunicorn.conf.py sets, and name all that is not carried over.

The file is read and never run. No message shows a value that may be a secret.
"""

import ast
import re
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

from gunicorn.config import KNOWN_SETTINGS

from headroom_runtime.config import env_file
from headroom_runtime.config.settings import Settings
from headroom_runtime.control.adoption.packages.declared import deployment_files
from headroom_runtime.control.adoption.settings.defaults import CARRIED_OVER, set_default
from headroom_runtime.errors import ConfigError
from headroom_runtime.project import Project, find_project

USUAL_NAME = re.compile(r"(?i)(.*/)?([^/]*gunicorn[^/]*\.(py|conf|cfg|ini)|gunicorn/[^/]*\.py)")
COMMAND = re.compile(r"^[^#\n]*\bgunicorn\b[\"',]*(?: .*)? [\"']?--?[a-z].*", re.MULTILINE)
CONFIG_OPTION = re.compile(r"(?:-c|--config)[\"',= ]+(?:file:|(python:))?([\w./-]+)")
SETTINGS = {setting.name for setting in KNOWN_SETTINGS}
COMPUTED = object()
OWN_COPY = "if you need it, put it in runtime/gunicorn.conf.py; see docs/settings.md"
INSTEAD = {
    "workers": "`serve` counts the CPUs, unless you set WEB_CONCURRENCY",
    "worker_class": "`serve` has its own workers; see docs/worker-models.md",
    "threads": "use WORKER_MODEL and APP_THREADS",
    "worker_connections|backlog": "use MAX_IN_FLIGHT",
    "timeout": "use REQUEST_TIMEOUT",
    "graceful_timeout": "use GRACEFUL_TIMEOUT",
    "keepalive": "use CLIENT_IDLE_TIMEOUT",
    "preload_app": "use PRELOAD",
    "bind|reuse_port": "use BIND_ADDRESS and PORT",
    "raw_env": "put its variables in .env, and wherever the service runs",
    "wsgi_app": "`serve` runs the app that you gave to `adopt`",
    "chdir|pythonpath": "`serve` runs in the project's folder; use PYTHONPATH",
    "root_path": "use SCRIPT_NAME",
    "forwarded_allow_ips|secure_scheme_headers|forwarder_headers|proxy_.*": (
        "use TRUSTED_PROXIES and TRUSTED_HEADERS"
    ),
    "keyfile|certfile|ca_certs|cert_reqs|ciphers|ssl_.*|http2_.*|http_protocols": (
        "nginx speaks to clients; use TLS_CERT_FILE and TLS_KEY_FILE, or nginx/custom/"
    ),
    "limit_request_.*|sendfile|tmp_upload_dir|header_map": "nginx does that; see nginx/custom/",
    "accesslog|access_log_format": "use ACCESS_LOG",
    "errorlog|log.*|.*syslog.*|capture_output": "all logs go to standard output; use LOG_LEVEL",
    ".*statsd.*": "use METRICS_BIND",
    "reload.*": "use `make dev`",
    "daemon|pidfile|user|group|umask|worker_tmp_dir|proc_name": "`serve` runs the processes",
    "pre_request|post_request": "this hook does not run; make it middleware",
    "post_fork|post_worker_init": "this hook does not run; move its code to the app's start-up",
    "on_starting|when_ready": "this hook does not run; make it a `job` that runs before `serve`",
    # The runtime has its own of these two.
    "pre_fork|child_exit": "this hook does not run, and `serve` cleans up after a worker itself",
    "on_reload|on_exit|pre_exec|worker_(int|abort|exit)|nworkers_changed": (
        f"this hook does not run; {OWN_COPY}"
    ),
}


class GunicornFiles:
    def __init__(self, source: Path, files: Collection[Path], app: str) -> None:
        commands = {file: "\n".join(_commands_in(file)) for file in deployment_files(source)}
        named = set(_named_in("\n".join(commands.values()), files))
        candidates = {x for x in files if x in named or USUAL_NAME.fullmatch(x.as_posix())}
        self.trees = {x: tree for x in sorted(candidates) if (tree := _parse(source / x))}
        # As gunicorn chooses. Of several, such as one for development, the app's owner must.
        in_use = named & self.trees.keys() or {Path("gunicorn.conf.py")} & self.trees.keys()
        self.in_use = in_use or set(self.trees)
        others = (source / x for x in files if x.suffix == ".py" and x not in self.trees)
        code = "\n".join([f"import {app}", *(x.read_text("utf-8", "replace") for x in others)])
        self.left_behind = {file for file in self.trees if not _is_imported(file, code)}
        self.scripts = [str(file.relative_to(source)) for file in commands if commands[file]]

    def carry_over(self) -> Iterator[str]:
        """Gives a line for each setting."""
        for file, tree in self.trees.items():
            values = _values(tree)
            yield f"Of gunicorn's settings in {file}:"
            for name, value in values.items():
                done = self.in_use == {file} and _carry(name, value, values, find_project())
                yield f"  {name}: {done or f'not carried over; {_instead(name)}'}"
            if lines := ", ".join(str(x.lineno) for x in tree.body if _has_an_effect(x)):
                yield f"  its other code does not run, at line {lines}"
        if self.scripts:
            scripts = ", ".join(self.scripts)
            yield f"Not carried over: the options that gunicorn is given in {scripts}"


def _commands_in(script: Path) -> list[str]:
    text = re.sub(r"\\\r?\n", " ", script.read_text("utf-8", "replace"))
    return [line for line in COMMAND.findall(text) if not re.search(r"\b(install|add) ", line)]


def _named_in(commands: str, files: Collection[Path]) -> Iterator[Path]:
    """A command gives the path that the file has in its image or on its server."""
    for is_module, name in CONFIG_OPTION.findall(commands):
        path = f"/{name.replace('.', '/')}.py" if is_module else f"/{name}"
        if fitting := [file for file in files if path.endswith(f"/{file}")]:
            yield max(fitting, key=lambda file: len(file.parts))


def _parse(file: Path) -> ast.Module | None:
    """None if it is something else, such as a unit for supervisor or a module of the app."""
    try:
        tree = ast.parse(file.read_bytes())
    except (SyntaxError, ValueError) as error:
        if file.suffix == ".py":
            raise ConfigError(f"{file} cannot be read as gunicorn's settings: {error}") from None
        return None
    return tree if _values(tree) or file.name == "gunicorn.conf.py" else None


def _is_imported(file: Path, code: str) -> bool:
    """By the app, which may keep its own settings in the same module."""
    module = file.parent.name if file.stem == "__init__" else file.stem
    return bool(re.search(rf"(?m)^\s*(from|import) .*\b{re.escape(module)}\b", code))


def _values(tree: ast.Module) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for statement in tree.body:
        for name in filter(SETTINGS.__contains__, _names_set_by(statement)):
            values[name] = _literal(statement)
    return values


def _names_set_by(node: ast.AST) -> Iterator[str]:
    match node:
        case ast.FunctionDef(name) | ast.ClassDef(name) | ast.Name(name, ast.Store()):
            yield name
        case ast.alias(name, alias):
            yield alias or name
        case ast.Attribute(ast.Name("raw_env")):  # as in `raw_env.append(...)`
            yield "raw_env"
        case _:
            for child in ast.iter_child_nodes(node):
                yield from _names_set_by(child)


def _literal(statement: ast.stmt) -> Any:
    match statement:
        case ast.Assign([ast.Name()], value) | ast.AnnAssign(value=ast.expr() as value):
            try:
                return ast.literal_eval(value)
            except (ValueError, TypeError):
                pass
    return COMPUTED


def _has_an_effect(statement: ast.AST) -> bool:
    """Beyond setting a name, as `os.environ[...] = ...`, a call or `import *` has."""
    match statement:
        case ast.Expr(ast.Call()) | ast.Subscript(ctx=ast.Store()) | ast.Attribute(ctx=ast.Store()):
            return True
        case ast.alias("*"):
            return True
        case ast.FunctionDef() | ast.ClassDef():
            return False
    return any(map(_has_an_effect, ast.iter_child_nodes(statement)))


def _instead(name: str) -> str:
    return next((x for names, x in INSTEAD.items() if re.fullmatch(names, name)), OWN_COPY)


def _carry(name: str, value: Any, values: dict[str, Any], project: Project) -> str:
    """What was done, if anything."""
    if name == "raw_env" and isinstance(value, list):
        return _add_to_dotenv(value, project.root / ".env")
    if not (settings := _equivalent(name, value, values, project.interface)):
        return ""
    try:
        Settings.read(settings)
    except ConfigError:
        return ""
    if any(project.defaults.get(setting, text) != text for setting, text in settings.items()):
        return ""
    for setting, text in settings.items():
        set_default(setting, text, [CARRIED_OVER])
    return f"saved as {' and '.join(map('='.join, settings.items()))} in pyproject.toml"


def _equivalent(name: str, value: Any, values: dict[str, Any], interface: str) -> dict[str, str]:
    # gunicorn gives its default worker threads when it is asked for more than one.
    may_have_threads = interface == "wsgi" and values.get("worker_class") in (
        None,
        "sync",
        "gthread",
    )
    match name, value:
        case "workers", int() | str():
            return {"WEB_CONCURRENCY": str(value)}
        case "preload_app", bool():
            return {"PRELOAD": str(value).lower()}
        case "worker_class", "gthread" if may_have_threads:
            return {"WORKER_MODEL": "threads"}
        case "threads", int() if may_have_threads and value > 1:
            return {"WORKER_MODEL": "threads", "APP_THREADS": str(value)}
        # A shorter one limited only how long a worker could be blocked.
        case "timeout", int() if value > Settings.request_timeout:
            return {"REQUEST_TIMEOUT": f"{value}s"}
    return {}


def _add_to_dotenv(entries: list[Any], dotenv: Path) -> str:
    """Only plain text, which every reader of that file takes as it is."""
    present, added, left = env_file.read(dotenv), {}, []
    for name, _, value in (str(entry).partition("=") for entry in entries):
        is_plain = name.isidentifier() and not re.search(r"['\\\0\r\n]|\$\{", value)
        if is_plain and name not in present:
            added[name] = value
        else:
            left.append(name)
    if added:
        dotenv.touch(0o600)
        with dotenv.open("a", encoding="utf-8") as file:
            file.write(f"\n# {CARRIED_OVER}.\n")
            file.writelines(f"{name}='{value}'\n" for name, value in added.items())
    said = {
        "saved in .env, which is not deployed, so also set wherever the service runs": added,
        "not carried over, so set by hand": left,
    }
    return "; ".join(f"{what}: {', '.join(names)}" for what, names in said.items() if names)
