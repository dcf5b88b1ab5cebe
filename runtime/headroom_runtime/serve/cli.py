"""Run the service as in production: nginx, then gunicorn's workers, under supervisor.

Settings come from the environment and .env. SIGHUP loads new code; SIGTERM or Ctrl-C drains.
"""

from headroom_runtime.serve.signals import Signals


def main() -> int:
    signals = Signals()
    # Only now: a SIGHUP that came during these imports would end the process.
    from headroom_runtime.serve.launch import launch

    return launch(signals, __doc__)
