"""Put the nginx, gunicorn and supervisor files in the package; see config/server_files.py."""

from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class AddConfigFiles(BuildHookInterface):  # type: ignore[type-arg]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if version == "editable":  # the project has them all
            return
        root = Path(self.root)
        folders = {"nginx": root.parent.glob("nginx/*.conf"), "runtime": root.glob("*.conf*")}
        for folder, paths in folders.items():
            for path in paths:
                target = f"headroom_runtime/defaults/{folder}/{path.name}"
                build_data["force_include"][str(path)] = target
