"""Run a `headroom` command against a `serve` of its own, on a free port: `make capacity`."""

import json
import os
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

from headroom_runtime.logs import text_line
from headroom_runtime.preflight import is_listening

LOG = Path("capacity.log")


def main(command: list[str]) -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    private = {"BIND_ADDRESS": "127.0.0.1", "PORT": str(port), "METRICS_BIND": "off"}
    environ = {**os.environ, **private, "DRAIN_DELAY": "0"}
    serve = str(Path(sys.executable).with_name("serve"))
    config = subprocess.run([serve, "--print-config"], env=environ, stdout=subprocess.PIPE)
    if config.returncode:
        return 2
    tls = json.loads(config.stdout)["tls_cert_file"]
    command += ["--base-url", f"{'https' if tls else 'http'}://127.0.0.1:{port}"]
    command += ["--insecure"] if tls else []

    print(f"Starting the service in production mode; its log is {LOG}", file=sys.stderr)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with LOG.open("wb") as log:
        service = subprocess.Popen(serve, env=environ, stdout=log, stderr=log)
    children = [service]
    try:
        while not is_listening("127.0.0.1", port):
            if service.poll() is not None:
                text = "\n".join(map(text_line, LOG.read_text(errors="replace").splitlines()))
                print(
                    "The service did not start:", *text.split("\n")[-30:], sep="\n", file=sys.stderr
                )
                return 2
            time.sleep(0.1)
        children.append(subprocess.Popen(command))
        return children[-1].wait()
    except KeyboardInterrupt:
        return 130
    finally:
        for child in reversed(children):
            child.terminate()
            child.wait()


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
