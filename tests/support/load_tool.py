"""The `headroom` command, and what one run of it gave."""

import json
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
