"""Delete the development tools from this copy of the runtime. The Dockerfile runs it by name."""

import shutil
from pathlib import Path

FOLDERS = ("control", "tooling", "vendoring")
MODULES = ("__main__", "trial", "postgres/__main__", "postgres/development", "postgres/local")

if __name__ == "__main__":
    package = Path(__file__).parents[1]
    for folder in FOLDERS:
        shutil.rmtree(package / folder)
    for module in (package / name for name in MODULES):
        for file in module.parent.glob(f"__pycache__/{module.name}.*"):
            file.unlink()
        module.with_suffix(".py").unlink(missing_ok=True)
