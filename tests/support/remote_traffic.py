"""Drive remote_client.py through `docker run` or `kubectl exec`."""

import json
import subprocess
from pathlib import Path

from tests.support.projects import ENVIRON
from tests.support.releases import eventually

CLIENT = Path(__file__).with_name("remote_client.py")
# The slow one means that whenever a replica stops, it holds requests.
EXAMPLES = [
    ("GET", "/", None),
    ("POST", "/examples/greetings", '{"name": "Ada"}'),
    ("GET", "/examples/wait?ms=400", None),
]
BOOKS = [("POST", "/books", '{"title": "Emma", "author": "Austen"}'), ("GET", "/books", None)]


class RemoteTraffic:
    """It runs from before the `with` block until after it."""

    def __init__(self, prefix, address, requests=EXAMPLES):
        self.command = [*prefix, "python", "-c", CLIENT.read_text(), address, json.dumps(requests)]

    def __enter__(self):
        self.process = subprocess.Popen(
            self.command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, env=ENVIRON
        )
        try:
            self.let_run()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self._take(self.process.communicate(timeout=60)[0])

    def _take(self, line):
        tally = json.loads(line)
        self.answered, self.greetings = tally["answered"], tally["greetings"]
        self.failures = tally["failures"]

    def sent(self):
        print(file=self.process.stdin, flush=True)
        self._take(self.process.stdout.readline())
        return sum(self.answered.values()) + len(self.failures)

    def let_run(self, requests=40):
        """Gives the greetings that came back meanwhile."""
        goal, before = self.sent() + requests, self.greetings
        eventually(lambda: self.sent() >= goal, f"{requests} more requests")
        return {text for text, count in self.greetings.items() if count > before.get(text, 0)}
