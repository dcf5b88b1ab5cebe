"""Which runtime this is, for the log and for reports."""

import json
from importlib.metadata import distribution


def version() -> str:
    """With the commit if it came from git, as a fix may not have changed the number."""
    installed = distribution("headroom-runtime")
    origin = json.loads(installed.read_text("direct_url.json") or "{}")
    commit = origin.get("vcs_info", {}).get("commit_id")
    return f"{installed.version} (commit {commit[:7]})" if commit else installed.version
