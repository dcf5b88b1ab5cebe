"""`python -m headroom_runtime COMMAND`, so that a service's Makefile need name no module."""

import runpy
import sys

MODULES = {
    "beside": "control.beside",
    "compare": "control.comparison",
    "database": "postgres",
    "db": "postgres.development",
    "debug": "control.debug",
    "describe": "control.describe",
    "follow": "vendoring.load_tool",
    "seed": "control.postgres.seed",
    "trial": "trial",
}

if __name__ == "__main__":
    if len(sys.argv) < 2 or sys.argv[1] not in MODULES:
        print(f"usage: python -m headroom_runtime {'|'.join(MODULES)} ...", file=sys.stderr)
        sys.exit(2)
    module = f"headroom_runtime.{MODULES[sys.argv.pop(1)]}"
    runpy.run_module(module, run_name="__main__", alter_sys=True)
