"""What to ask of this machine and of the server before any load is sent."""

import contextlib
import math
import os
import resource
import socket
import ssl
from pathlib import Path
from urllib.parse import urlsplit

import psutil

from headroom.errors import CannotRun
from headroom.result import Note

_PROBE_TIMEOUT = 3.0
_OPEN_FILES = 65_536
_MEMORY_OF_A_PROCESS = 70 * 10**6


def raise_open_files_limit() -> int:
    """Returns the limit now in force. Child processes inherit it."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if soft == resource.RLIM_INFINITY:
        return _OPEN_FILES
    # macOS reports no hard limit, yet refuses more than 10,240.
    for wanted in (_OPEN_FILES if hard == resource.RLIM_INFINITY else hard, 10_240):
        with contextlib.suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))
            return max(soft, wanted)
    return soft


def usable_cpus(pid: int | None = None) -> set[int]:
    if hasattr(os, "sched_getaffinity"):
        return os.sched_getaffinity(pid or 0)
    return set(range(os.cpu_count() or 1))


def cpu_allowance() -> int:
    """The CPUs that this process may use, or fewer in a container with a quota."""
    count = len(usable_cpus())
    for names in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):
        if len(quota := _cgroup_numbers(*names)) == 2:
            count = min(count, math.ceil(quota[0] / quota[1]))
    return count


def room_for_processes() -> int:
    limits = _cgroup_numbers("memory.max", "memory/memory.limit_in_bytes")
    return max(min([psutil.virtual_memory().available, *limits]) // _MEMORY_OF_A_PROCESS, 1)


def _cgroup_numbers(*names: str) -> list[int]:
    files = (Path("/sys/fs/cgroup", name) for name in names)
    words = (
        word for file in files if os.access(file, os.R_OK) for word in file.read_text().split()
    )
    return [int(word) for word in words if word.isdigit()]


def probe(url: str, insecure: bool) -> list[Note]:
    """Connects without sending a request. A silent server gets through, to fail its run."""
    parts = urlsplit(url)
    host, port = parts.hostname, parts.port or (443 if parts.scheme == "https" else 80)
    where = f"{host}:{port}"
    try:
        with socket.create_connection((host, port), _PROBE_TIMEOUT) as connection:
            ours, theirs = connection.getsockname()[0], connection.getpeername()[0]
            addresses = socket.getaddrinfo(host, port, connection.family)
            if parts.scheme == "https":
                tls_context(insecure).wrap_socket(connection, server_hostname=host).close()
    except TimeoutError:
        return []
    except ssl.SSLCertVerificationError as error:
        raise CannotRun(
            f"the certificate of {where} is not trusted ({error.verify_message}); "
            "name its authority's file in SSL_CERT_FILE, or pass --insecure"
        ) from None
    except ssl.SSLError as error:
        raise CannotRun(f"no TLS with {where} ({error.reason}); is it plain http://?") from None
    except (socket.gaierror, UnicodeError):
        raise CannotRun(f'the host "{host}" was not found; check its spelling') from None
    except OSError as error:
        raise CannotRun(
            f"nothing is listening at {where} ({error.strerror}); "
            "start the service, or check the address"
        ) from None
    notes = []
    if (ours == theirs or theirs.startswith("127.")) and _listener_shares_cpus(port):
        message = "the generator and the server share CPUs; alone, the server may hold more"
        notes.append(Note("shared_cpus", message))
    count = len({entry[4][0] for entry in addresses})
    if count > 1:
        message = f"{host} has {count} addresses, and the connections take turns among them"
        notes.append(Note("several_addresses", message))
    return notes


def tls_context(insecure: bool, cafile: str | None = None) -> ssl.SSLContext:
    context = ssl.create_default_context(cafile=cafile)
    if insecure:
        context.check_hostname = False
        context.verify_mode = ssl.CERT_NONE
    return context


def _listener_shares_cpus(port: int) -> bool:
    """Assumes so, unless the port's owner can be seen and is pinned to other CPUs."""
    try:
        owners = [
            connection.pid
            for connection in psutil.net_connections("tcp")
            if connection.status == psutil.CONN_LISTEN and connection.laddr[1:] == (port,)
        ]
        return not owners or any(usable_cpus(pid) & usable_cpus() for pid in owners)
    except (psutil.Error, OSError):
        return True
