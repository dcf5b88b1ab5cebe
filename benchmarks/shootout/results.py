"""The results file: JSON lines, appended to as a run goes. A later line replaces an earlier one."""

import json
import re
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from benchmarks.shootout.plan import Choices, Key

Record = dict[str, Any]


@dataclass
class Results:
    path: Path
    about: Record
    contenders: dict[str, Record] = field(default_factory=dict)
    cells: dict[Key, Record] = field(default_factory=dict)

    @classmethod
    def begin(cls, path: Path, choices: Choices, machine: Record) -> "Results":
        results = cls(path, {**machine, "choices": asdict(choices)})
        path.parent.mkdir(parents=True, exist_ok=True)
        results.write(path)
        return results

    @classmethod
    def read(cls, path: Path) -> "Results":
        try:
            # What follows the last newline was cut off as it was written.
            about, *records = map(json.loads, path.read_text().split("\n")[:-1])
            Choices(**about["choices"])
            results = cls(path, about)
            for record in records:
                results._note(record)
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise SystemExit(f"{path} is not a shoot-out's results: {error}") from error
        return results

    @property
    def choices(self) -> Choices:
        return Choices(**self.about["choices"])

    def add(self, record: Record) -> None:
        self._note(record)
        with self.path.open("a") as file:
            file.write(_line(record))

    def write(self, path: Path) -> None:
        """Without the lines that were replaced."""
        draft = path.with_suffix(".part")
        draft.write_text("".join(map(_line, self._records())))
        draft.replace(path)

    def _records(self) -> Iterator[Record]:
        yield self.about
        yield from self.contenders.values()
        yield from self.cells.values()

    def _note(self, record: Record) -> None:
        if "cell" in record:
            contender, group, workload, number = record["cell"]
            self.cells[contender, group, workload, number] = record
        else:
            self.contenders[record["contender"]] = record


def reason(error: Exception) -> str:
    """The end of what went wrong, on one line, without this machine's folders or hosts."""
    output = " ".join([getattr(error, "output", None) or "", *getattr(error, "__notes__", ())])
    text = " ".join((output if hasattr(error, "cmd") else f"{error} {output}").split())
    text = re.sub(r"\w+://[^\s)`'\"]*", "<url>", text or type(error).__name__)
    text = re.sub(r"(?<![\w.])/(?:[\w.@+-]+/)+", "", text)
    return text if len(text) <= 300 else f"{text[:60]} ... {text[-235:]}"


def _line(record: Record) -> str:
    return json.dumps(record, separators=(",", ":")) + "\n"
