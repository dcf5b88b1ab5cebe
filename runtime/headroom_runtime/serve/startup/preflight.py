"""Checks that turn a crash some seconds later into one sentence now."""

import socket
import ssl
from contextlib import suppress

from headroom_runtime.config.parsers import join_endpoint, split_endpoint
from headroom_runtime.config.settings import Settings
from headroom_runtime.errors import ConfigError


def preflight(settings: Settings) -> None:
    check_port("PORT and BIND_ADDRESS", settings.bind_address, settings.port)
    if settings.metrics_bind:
        check_port("METRICS_BIND", *split_endpoint(settings.metrics_bind))
    if settings.tls_cert_file:
        try:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(settings.tls_cert_file, settings.tls_key_file, password="")
        except ssl.SSLError as error:
            raise ConfigError(
                "TLS_CERT_FILE and TLS_KEY_FILE: these must be a PEM certificate and its own "
                f"key, with no passphrase ({error.strerror})"
            ) from None


def check_port(name: str, host: str, port: int) -> None:
    try:
        with socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET) as probe:
            probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            probe.bind((host, port))
    except OSError as error:
        raise ConfigError(
            f"{name}: cannot listen on {join_endpoint(host, port)} ({error.strerror}); "
            "free it, or choose another"
        ) from None


def is_listening(host: str, port: int) -> bool:
    local = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    with suppress(OSError), socket.create_connection((local, port), timeout=1):
        return True
    return False
