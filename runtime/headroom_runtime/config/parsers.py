"""Turn a setting's text into a value. A ValueError's message says what would work."""

import ipaddress
import re
from collections.abc import Callable
from pathlib import Path

NUMBER = r"([0-9]{1,12}(?:\.[0-9]+)?|\.[0-9]+) ?"
PREFIX = r"(?:/(?!\.\.?(?:/|$))[A-Za-z0-9._~@:+-]+)+"
FORWARDED_HEADERS = ("for", "proto", "host", "port", "prefix")


def _scaled(text: str, units: dict[str, float], complaint: str) -> float:
    match = re.fullmatch(NUMBER + "([a-z]*)", text.lower())
    if not match or match[2] not in units:
        raise ValueError(complaint)
    return float(match[1]) * units[match[2]]


def duration(text: str) -> float:
    units = {"": 1, "ms": 0.001, "s": 1, "m": 60, "h": 3600}
    seconds = _scaled(text, units, "is not a duration; write it like 30s or 500ms")
    if seconds > 86400:
        raise ValueError("is more than a day; write it like 30s or 500ms")
    return seconds


def timeout(text: str) -> float:
    if (seconds := duration(text)) < 0.001:
        raise ValueError("is too short for a timeout; write it like 30s or 500ms")
    return seconds


def size(text: str) -> int:
    units: dict[str, float] = {"": 1, "k": 2**10, "m": 2**20, "g": 2**30}
    units |= {unit + "b": factor for unit, factor in units.items()}
    count = int(_scaled(text, units, "is not a size; write it like 10m"))
    if not 0 < count <= 2**50:
        raise ValueError("is not a usable size; write it like 10m")
    return count


def memory(text: str) -> int | None:
    """Memory is often written like 512Mi, so that is taken too."""
    if text.lower() in ("off", "0"):
        return None
    count = size(re.sub("(?i)(?<=[kmg])ib?$", "", text))
    if count < 2**20:
        raise ValueError("is under 1 MiB; write it like 512m, or off")
    return count


def cpus(text: str) -> float:
    count = _scaled(text, {"": 1, "m": 0.001}, "is not a CPU count; write it like 2, 0.5 or 500m")
    if not 0 < count <= 256:
        raise ValueError("is not above 0 and at most 256; write it like 2, 0.5 or 500m")
    return count


def integer(highest: int) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not re.fullmatch("[0-9]{1,9}", text) or not 1 <= int(text) <= highest:
            raise ValueError(f"is not a whole number from 1 to {highest}")
        return int(text)

    return parse


port = integer(65535)


def choice(*options: str) -> Callable[[str], str]:
    def parse(text: str) -> str:
        if text.lower() not in options:
            raise ValueError(f"is not one of {', '.join(options)}")
        return text.lower()

    return parse


def boolean(text: str) -> bool:
    yes = ("true", "yes", "on", "1")
    return choice(*yes, "false", "no", "off", "0")(text) in yes


def _without_zone(text: str) -> str:
    # ipaddress accepts any text after a "%", and these values are written into nginx.conf.
    if "%" in text:
        raise ValueError(text)
    return text


def address(text: str) -> str:
    try:
        host = _without_zone(text).removeprefix("[").removesuffix("]")
        return str(ipaddress.ip_address("127.0.0.1" if host == "localhost" else host))
    except ValueError:
        raise ValueError("is not an IP address; write it like 127.0.0.1, 0.0.0.0 or ::") from None


def join_endpoint(host: str, number: int) -> str:
    return f"[{host}]:{number}" if ":" in host else f"{host}:{number}"


def split_endpoint(text: str) -> tuple[str, int]:
    host, _, number = text.rpartition(":")
    return address(host), port(number)


def endpoint(text: str) -> str | None:
    try:
        return None if text.lower() == "off" else join_endpoint(*split_endpoint(text))
    except ValueError:
        raise ValueError("is not an address and port; write 127.0.0.1:9464, or off") from None


def networks(text: str) -> tuple[str, ...]:
    items = [] if text.lower() == "none" else text.replace(",", " ").split()
    try:
        return tuple(str(ipaddress.ip_network(_without_zone(item), False)) for item in items)
    except ValueError:
        raise ValueError("is not a list of networks; write it like 10.0.0.0/8,::1") from None


def forwarded_headers(text: str) -> tuple[str, ...]:
    items = [] if text.lower() == "none" else text.lower().replace(",", " ").split()
    names = {item.removeprefix("x-forwarded-") for item in items}
    if not names.issubset(FORWARDED_HEADERS):
        choices = ", ".join(FORWARDED_HEADERS)
        raise ValueError(f"is not a list out of {choices}; write it like for,proto,host")
    return tuple(name for name in FORWARDED_HEADERS if name in names)


def origins(text: str) -> tuple[str, ...]:
    """As a browser sends them: in lower case, with no default port and no closing slash."""
    items = [] if text.lower() == "none" else text.lower().replace(",", " ").split()
    one = r"\*|[a-z][a-z0-9+.-]*://([a-z0-9_.-]+|\[[0-9a-f:.]+\])(:[0-9]{1,5})?/?"
    if not all(re.fullmatch(one, item) for item in items):
        raise ValueError("is not a list of origins; write it like https://app.example.com, or *")
    plain = (re.sub("^(http:.*):80$|^(https:.*):443$", r"\1\2", x.rstrip("/")) for x in items)
    return tuple(dict.fromkeys(plain))


def file(text: str) -> str:
    try:
        Path(text).open("rb").close()
    except OSError as error:
        raise ValueError(f"cannot be read ({error.strerror}); give the path of a file") from None
    return str(Path(text).absolute())


def prefix(text: str) -> str | None:
    if text != "/" and not re.fullmatch(PREFIX + "/?", text):
        raise ValueError("is not a path of letters, digits and ._~@:+-; write it like /shop")
    return text.removesuffix("/") or None


def app(text: str) -> str:
    if not re.fullmatch(r"[^\W\d]\w*(\.\w+)*(:\w+(\(.*\))?)?", text):
        raise ValueError("does not name an app; write it like shop.app:app or shop:create_app()")
    return text
