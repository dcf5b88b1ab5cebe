"""The latency limit in loadtest/capacity.toml, for which the histogram gets a bucket."""

import re
import tomllib
from pathlib import Path

from headroom_runtime.config import parsers


def latency_limit(root: Path) -> float | None:
    """A file that the load tool would refuse must not stop the service."""
    try:
        limits = tomllib.loads((root / "loadtest/capacity.toml").read_text("utf-8-sig"))
        text = limits["p99"].strip().lower().replace("milli", "m").replace("_", "")
        return parsers.timeout(re.sub("(?<=s)ec[a-z]*$", "", text))  # it takes "2 seconds" too
    except (OSError, ValueError, KeyError, AttributeError):
        return None
