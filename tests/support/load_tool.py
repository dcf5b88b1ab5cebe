"""The `headroom` command, and what one run of it gave."""

import json
import subprocess
import sys
from pathlib import Path

HEADROOM = str(Path(sys.executable).with_name("headroom"))


class Outcome:
    """`saved` is the file that --json named."""

    def __init__(self, status, saved, out, err=""):
        print(out, err)  # pytest shows it if the test fails
        self.status, self.out, self.err = status, out, err
        self.result = json.loads(saved.read_text()) if saved.exists() else None

    @property
    def reasons(self):
        return [reason["code"] for reason in self.result["reasons"]]

    @property
    def warnings(self):
        return [warning["code"] for warning in self.result["warnings"]]

    @property
    def routes(self):
        return {route["name"]: route for route in self.result["routes"]}

    @property
    def drill(self):
        return self.result["drill"]

    @property
    def phases(self):
        return {phase["name"]: phase for phase in self.drill["phases"]}


def self_signed(folder):
    """The files of a certificate for loopback, and of its key."""
    certificate, key = folder / "cert.pem", folder / "key.pem"
    request = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=stub -days 1"
    name = ["-addext", "subjectAltName=IP:127.0.0.1"]
    subprocess.run([*request.split(), *name, "-out", certificate, "-keyout", key], check=True)
    return certificate, key
