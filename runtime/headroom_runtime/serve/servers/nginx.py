"""Find nginx, fill in its configuration, and have it check the result."""

import os
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from headroom_runtime.config.parsers import FORWARDED_HEADERS, join_endpoint
from headroom_runtime.config.settings import Settings
from headroom_runtime.errors import ConfigError
from headroom_runtime.plan import Plan
from headroom_runtime.rundir import RunDir, point
from headroom_runtime.serve.servers import server_files

OLDEST_VERSION = (1, 20, 0)
HTTP2_DIRECTIVE = (1, 25, 1)  # the first version that has it
DAY = 86400
ROUTE_LIMIT = re.compile(rb"""\blimit_conn\s+["']?per_route["']?\s+["']?(\d+)["']?\s*;""")


class Nginx:
    def __init__(self, settings: Settings, plan: Plan, project_root: Path) -> None:
        self.settings, self.plan, self.source = settings, plan, project_root / "nginx"
        # Debian leaves sbin off an ordinary user's PATH.
        sbin = re.sub("/bin(?=:|$)", "/sbin", os.environ.get("PATH", ""))
        program = shutil.which("nginx") or shutil.which("nginx", path=sbin)
        if not program:
            raise ConfigError(
                "nginx is not on the PATH; install it with `apt install nginx-light`, "
                "`brew install nginx` or `conda install nginx`"
            )
        self.program = str(Path(program).absolute())
        banner = subprocess.run([program, "-v"], capture_output=True, text=True).stderr
        found = re.search(r"/(\d+)\.(\d+)\.(\d+)", banner)
        self.version = tuple(map(int, found.groups())) if found else ()
        if self.version < OLDEST_VERSION:
            raise ConfigError(f"nginx 1.20 or later is needed, and {program} says {banner!r}")
        if settings.http2_cleartext and self.version < HTTP2_DIRECTIVE:
            raise ConfigError(
                "HTTP2_CLEARTEXT: only nginx 1.25.1 or later serves it beside HTTP/1.1, "
                f"and {program} says {banner.strip()!r}; install a newer one, or unset this"
            )
        tls = {"crt": settings.tls_cert_file, "key": settings.tls_key_file}
        self.tls_files = {name: Path(path) for name, path in tls.items() if path}
        self.templates = {
            path.name: path.read_text()
            for name, path in server_files.find(project_root).items()
            if name.startswith("nginx/")
        }
        self.fresh_counts = 0

    def command(self, run: RunDir, conf: str = "nginx.conf") -> list[str]:
        return [self.program, "-p", f"{run.path}/", "-c", conf, "-e", "stderr"]

    def render(self, run: RunDir) -> None:
        # Users' paths are linked to, so that they never need quoting in nginx's syntax.
        point(run.path / "custom", self.source / "custom")
        for name, path in self.tls_files.items():
            point(run.path / f"tls.{name}", path)
        values = self._values(run)
        texts = {
            name: re.sub(r"@(\w+)@", lambda m: str(values.get(m[1], m[0])), template)
            for name, template in self.templates.items()
        }
        # The check listens for a moment. On the real port it would take requests, and drop them.
        listen = f"listen unix:{run.path}/check.sock"
        texts["check.nginx.conf"] = re.sub(r"listen \S+(?= backlog)", listen, texts["nginx.conf"])
        for name, text in texts.items():
            _write(run, run.path / name, text.encode())
        self._tell_route_limits(run)

    def _tell_route_limits(self, run: RunDir) -> None:
        """The workers count too, and nginx has no variable for a limit. So a copy sets one."""
        folder = run.path / "counted/custom"
        folder.mkdir(parents=True, exist_ok=True)
        sources = {path.name: path for path in self.source.glob("custom/*.conf")}
        contents = self.reloadable_files()
        for copy in folder.iterdir():
            if copy.name not in sources:
                copy.unlink()
        for name, path in sources.items():
            text, limits = ROUTE_LIMIT.subn(rb"\g<0> set $route_limit \1;", contents.get(path, b""))
            if limits:
                _write(run, folder / name, text)
            else:
                point(folder / name, path)

    def complaint(self, run: RunDir) -> str | None:
        command = [*self.command(run, "check.nginx.conf"), "-tq"]
        check = subprocess.run(command, capture_output=True, cwd=run.path)
        return check.stderr.decode(errors="replace").strip() if check.returncode else None

    def forget_counts(self) -> None:
        """Have the next reload count requests in flight from zero."""
        self.fresh_counts += 1

    def reloadable_files(self) -> dict[Path, bytes]:
        paths = [*self.tls_files.values(), *self.source.glob("custom/*.conf")]
        return {path: path.read_bytes() for path in paths if os.access(path, os.R_OK)}

    def _values(self, run: RunDir) -> dict[str, object]:
        settings, plan = self.settings, self.plan
        # The kernel lowers the backlog to its own limit, net.core.somaxconn. Default: 511.
        listen = f"listen {join_endpoint(settings.bind_address, settings.port)} backlog=65535"
        if sys.platform == "linux":  # a health check then waits for a busy nginx once, not twice
            listen += " deferred"
        if settings.bind_address == "::":
            listen += " ipv6only=off"
        if self.tls_files:
            listen += " ssl; http2 on" if self.version >= HTTP2_DIRECTIVE else " ssl http2"
            listen += "; include tls.conf"
        elif settings.http2_cleartext:
            listen += "; http2 on"
        live, proxies = run.generation(run.live.name), settings.trusted_proxies
        origins = settings.proxy_cors_origins
        custom = b"\n".join(self.reloadable_files().values())
        app_traces = f"if (-f {run.app_traces}) {{ set $app_traces 1; }}"
        return {
            "run_dir": run.path,
            # A root master would hand over to nobody, who cannot enter the run folder.
            "user": "user root root;" if os.geteuid() == 0 else "",
            "nginx_workers": plan.nginx_workers,
            "nginx_connections": plan.nginx_connections,
            "listen": f"include host.conf; {listen}",  # a project's own nginx.conf gets it too
            "worker_sockets": " ".join(
                f"server unix:{live.socket(slot)} max_fails=0;" for slot in range(plan.workers)
            ),
            # nginx keeps a zone through a reload, unless its size has changed.
            "zone_size": f"{64 + self.fresh_counts % 2 * 16}k",
            # Its way back to a named location would need the error page twice, which nginx refuses.
            "closing": "" if re.search(rb"error_page[^;]*@", custom) else "include closing.conf;",
            "max_in_flight": plan.max_in_flight,
            "max_streams": plan.max_streams,
            "max_uploads": plan.max_uploads,
            "max_body_size": settings.max_body_size,
            "request_timeout": _time(settings.request_timeout),
            "stream_timeout": _time(plan.stream_timeout),
            "client_idle_timeout": _time(settings.client_idle_timeout),
            "client_max_age": _time(settings.client_max_age or DAY),
            "graceful_timeout": _time(plan.graceful_timeout),
            "access_log": int(settings.access_log),
            "real_ip_from": " ".join(_trust_rules(settings)),
            "trusted_networks": " ".join(f"{network} 1;" for network in proxies),
            "cors": "include cors.conf;" if origins else "",
            "cors_server": "include cors-server.conf;" if origins else "",
            "cors_headers": "include cors-headers.conf;" if origins else "",
            "cors_origins": " ".join(map(_origin_rule, origins)),
            "traces": "include traces.conf;" if plan.traces else "",
            "traces_server": app_traces if plan.traces else "",
            "trace_id": '"trace_id":"$trace_id",' if plan.traces else "",
        }


def _trust_rules(settings: Settings) -> Iterator[str]:
    """A header that does not count reads as empty in every file, including a project's own."""
    if "for" in settings.trusted_headers:
        yield from (f"set_real_ip_from {network};" for network in settings.trusted_proxies)
    for name in FORWARDED_HEADERS:
        if name not in ("for", *settings.trusted_headers):
            yield f'map "" $http_x_forwarded_{name} {{ default ""; }}'


def _origin_rule(origin: str) -> str:
    """A pattern, as a long name would not fit nginx's hash table."""
    return "default *;" if origin == "*" else f'"~^{re.escape(origin)}$" $http_origin;'


def _write(run: RunDir, path: Path, content: bytes) -> None:
    if not path.exists() or path.read_bytes() != content:  # a reload may meet a full disk
        (staged := run.path / "staged").write_bytes(content)
        staged.replace(path)


def _time(seconds: float) -> str:
    return f"{max(round(seconds * 1000), 1)}ms"  # to nginx, 0 means for ever
