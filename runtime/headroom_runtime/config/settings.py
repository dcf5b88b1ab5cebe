"""Every setting of `serve`, with its default. The variable is the field's name in upper case."""

import json
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, Self, TypeVar

from headroom_runtime.config import parsers
from headroom_runtime.errors import ConfigError

T = TypeVar("T")
LOG_LEVELS = ("debug", "info", "warning", "error", "critical")
# A URL with a login, or another line of .env that has run into this one.
MAY_HOLD_A_SECRET = re.compile(r"[@=\n]")
MOST_CHARACTERS = 2**20  # what a mounted secret can hold


def setting(default: T, parse: Callable[[str], T]) -> T:
    return field(default=default, metadata={"parse": parse})


class FromEnvironment:
    """A base for dataclasses whose fields are made by `setting`. NAME_FILE can give any NAME."""

    @classmethod
    def read(cls, environ: Mapping[str, str]) -> Self:
        values: dict[str, Any] = {}
        for spec in fields(cls):  # type: ignore[arg-type]
            name = spec.name.upper()
            text = environ.get(name, "").strip()
            # Many apps have their own LOG_LEVEL_FILE or LOG_FORMAT_FILE, for the log in a file.
            path = None if name.startswith("LOG_") else environ.get(f"{name}_FILE")
            if path:
                text = from_file(name, path, text)
            try:
                if text:
                    values[spec.name] = spec.metadata["parse"](text)
            except ValueError as error:
                raise ConfigError(f"{_subject(name, text, path)} {error}") from None
        return cls(**values)


def from_file(name: str, path: str, also_given: str | None) -> str:
    """No message repeats the content, or the path, which may be a secret in the wrong variable."""
    file_named = f"{name}_FILE: the file that it names"
    try:
        with Path(path.strip()).open(encoding="utf-8-sig") as file:
            text = file.read(MOST_CHARACTERS + 1)
    except OSError as error:
        raise ConfigError(f"{file_named} cannot be read ({error.strerror})") from None
    except ValueError:
        raise ConfigError(f"{file_named} is not UTF-8 text") from None
    if len(text) > MOST_CHARACTERS:
        raise ConfigError(f"{file_named} is over 1 MiB")
    if not (text := text.strip()):
        raise ConfigError(f"{file_named} is empty")
    if also_given and also_given.strip() != text:
        raise ConfigError(f"{name} and {name}_FILE are both set, and differ; unset one")
    return text


def _subject(name: str, text: str, path: str | None) -> str:
    """How a complaint begins. It quotes the text only where that cannot be a secret."""
    if path:
        return f"{name}_FILE: this gives {name} from a file, and the file's content"
    if name == "TLS_KEY_FILE" or MAY_HOLD_A_SECRET.search(text):
        return f"{name}: its value"
    return f"{name}: {json.dumps(text, ensure_ascii=False)}"


@dataclass(frozen=True)
class Settings(FromEnvironment):
    """Durations are in seconds and sizes in bytes. None means off, or derived in plan.py."""

    bind_address: str = setting("127.0.0.1", parsers.address)
    port: int = setting(8000, parsers.port)
    metrics_bind: str | None = setting(None, parsers.endpoint)
    app_cpus: float | None = setting(None, parsers.cpus)
    web_concurrency: int | None = setting(None, parsers.integer(1024))
    app_module: str | None = setting(None, parsers.app)
    max_body_size: int = setting(10 * 2**20, parsers.size)
    max_in_flight: int | None = setting(None, parsers.integer(65535))
    max_queue_time: float = setting(2.0, parsers.duration)
    request_timeout: float = setting(30.0, parsers.timeout)
    stream_timeout: float | None = setting(None, parsers.timeout)
    client_idle_timeout: float = setting(620.0, parsers.timeout)
    client_max_age: float = setting(5.0, parsers.duration)
    drain_delay: float = setting(0.0, parsers.duration)
    graceful_timeout: float = setting(30.0, parsers.duration)
    trusted_proxies: tuple[str, ...] = setting((), parsers.networks)
    trusted_headers: tuple[str, ...] = setting(("for", "proto"), parsers.forwarded_headers)
    tls_cert_file: str | None = setting(None, parsers.file)
    tls_key_file: str | None = setting(None, parsers.file)
    http2_cleartext: bool = setting(False, parsers.boolean)
    log_level: str = setting("info", parsers.choice(*LOG_LEVELS))
    log_format: str | None = setting(None, parsers.choice("json", "text"))
    access_log: bool = setting(True, parsers.boolean)
    start_timeout: float = setting(600.0, parsers.timeout)
    max_worker_memory: int | None = setting(None, parsers.memory)
    app_threads: int | None = setting(None, parsers.integer(4096))
    max_streams: int | None = setting(None, parsers.integer(65535))
    max_uploads: int | None = setting(None, parsers.integer(65535))
    max_body_memory: int | None = setting(None, parsers.size)
    worker_model: str = setting("gevent", parsers.choice("gevent", "threads"))
    script_name: str | None = setting(None, parsers.prefix)
    proxy_cors_origins: tuple[str, ...] = setting((), parsers.origins)
    slo_latency: float | None = setting(None, parsers.timeout)
    preload: bool = setting(False, parsers.boolean)

    def __post_init__(self) -> None:
        if bool(self.tls_cert_file) != bool(self.tls_key_file):
            raise ConfigError("TLS_CERT_FILE and TLS_KEY_FILE: only one is set; HTTPS needs both")
        if self.metrics_bind and parsers.split_endpoint(self.metrics_bind)[1] == self.port:
            raise ConfigError(f"METRICS_BIND: {self.port} is the public PORT; choose another")
