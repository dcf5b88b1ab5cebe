"""Read DATABASE_URL as people paste it. No message here repeats it, as it holds a password."""

import re
from urllib.parse import unquote

from headroom_runtime.errors import ConfigError

EXAMPLE = "postgresql://user:password@host:5432/name"
# The password runs to the last "@", so it needs no escaping. The query starts at "?name=".
URL = re.compile(
    r"postgres(?:ql)?(?:\+\w+)?://"
    r"(?:(?P<user>[^:/]*?)(?::(?P<password>(?:(?!\?\w+=).)*))?@)?"
    r"(?P<hosts>[^@/?]*)(?:/(?P<dbname>[^@/?]*))?(?:\?(?P<query>\w+=.*)?)?",
    re.IGNORECASE,
)
HOST = re.compile(r"(?:\[([0-9a-fA-F:.]+)\]|([\w.%-]*))(?::([0-9]{1,5}))?")


def connection_parameters(url: str) -> dict[str, str]:
    """libpq's keywords. As in libpq, there may be several hosts, and the query beats the rest."""
    match = URL.fullmatch(url)
    hosts = [HOST.fullmatch(host) for host in match["hosts"].split(",")] if match else []
    if not match or not all(host and 0 < int(host[3] or 1) < 2**16 for host in hosts):
        raise ConfigError(f"DATABASE_URL is not a PostgreSQL URL; write it like {EXAMPLE}")
    found = {name: match[name] for name in ("user", "password", "dbname")}
    found["host"] = ",".join(host[1] or host[2] for host in hosts if host)
    found["port"] = ",".join(host[3] or "" for host in hosts if host)
    for pair in filter(None, (match["query"] or "").split("&")):
        if "=" not in pair:
            raise ConfigError('DATABASE_URL has a parameter with no "="; write a plain "&" as %26')
        name, value = pair.split("=", 1)
        found[name] = value
    return {name: _decoded(value) for name, value in found.items() if value}


def masked(url: str) -> str:
    if (match := URL.fullmatch(url)) and match["password"]:
        url = f"{url[: match.start('password')]}***{url[match.end('password') :]}"
    return re.sub(r"([?&]\w*(?:password|secret|_key)=)[^&]*", r"\1***", url)


def _decoded(text: str) -> str:
    """Text that cannot be the result of percent-encoding was typed as it is."""
    if re.search("%(?![0-9a-fA-F]{2})|%00", text):
        return text
    try:
        return unquote(text, errors="strict")
    except UnicodeError:
        return text
