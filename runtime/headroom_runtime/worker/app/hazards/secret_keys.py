"""Give each of the app's secret keys a fingerprint, by which two workers can compare them."""

import hmac
import re
from collections.abc import Iterator
from typing import Any

from headroom_runtime.telemetry.heap import instances
from headroom_runtime.worker.app.hazards.libraries import django_settings
from headroom_runtime.worker.app.hazards.own_code import attributes, own_modules

# Not a login to another service, which may give each worker its own.
NAME = re.compile(
    r"(?!aws|s3|db_|\w*client)(\w*_)?(secret|(secret|signing|jwt|session)_key|password_salt)",
    re.IGNORECASE,
)
DIGITS = 8  # enough to tell two keys apart, and too few to identify one


def fingerprints(salt: bytes) -> dict[str, str]:
    found = {}
    for name, key in _keys():
        if type(key).__name__ in ("SecretStr", "SecretBytes"):
            key = key.get_secret_value()
        if type(key) in (str, bytes):
            raw = key if isinstance(key, bytes) else key.encode(errors="replace")
            found[name] = hmac.new(raw, salt, "sha256").hexdigest()[:DIGITS]
    return found


def _keys() -> Iterator[tuple[str, Any]]:
    for middleware in instances("starlette.middleware.sessions", "SessionMiddleware"):
        yield "SessionMiddleware's secret_key", middleware.signer.secret_keys[-1]
    settings = [app.config for app in instances("flask", "Flask")]
    if django := django_settings():
        settings.append({x: getattr(django, x) for x in filter(NAME.fullmatch, dir(django))})
    modules = own_modules().values()
    names = {module.__name__ for module in modules}
    for variables in map(attributes, modules):
        # An app that signs its own tokens keeps the key in a module, or in an object of settings.
        objects = [each for each in variables.values() if type(each).__module__ in names]
        settings += [variables, *map(attributes, objects)]
    for each in reversed(settings):  # the framework's value, which is the one in use, comes last
        yield from ((name, key) for name, key in each.items() if NAME.fullmatch(str(name)))
