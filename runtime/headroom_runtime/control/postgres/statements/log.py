"""Read which statements a copy was sent, and with which values, from the server's own log."""

import csv
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from random import Random

from headroom_runtime.control.postgres.expressions import STRING
from headroom_runtime.redaction.sql_text import fingerprint, split, without_literals

# It logs every statement that takes this many milliseconds, and this share of the others.
_SLOW, _SAMPLED = 1, 0.02
FILE = "statements/all.csv"
SETTINGS = {
    "logging_collector": "on",
    "log_destination": "csvlog",
    "log_directory": "statements",
    "log_filename": "all",
    "log_rotation_age": "0",
    "log_rotation_size": "0",
    "log_timezone": "UTC",
    "log_min_duration_statement": str(_SLOW),
    "log_min_duration_sample": "0",
    "log_statement_sample_rate": str(_SAMPLED),
    "log_parameter_max_length_on_error": "-1",
}
_TIME, _STATE, _MESSAGE, _DETAIL, _CONTEXT, _QUERY = 0, 12, 13, 14, 18, 19  # columns
_CANCELLED = "57014"
_RAN = re.compile(r"duration: ([\d.]+) ms  (?:statement|execute [^:]*): (.*)", re.DOTALL)
_VALUE = re.compile(rf"(\$\d+) = ({STRING}|NULL)")
_PLACEHOLDER = re.compile(rf'{STRING}|"[^"]*"|(?<![\w$])\$\d+')
_EXPLAINABLE = re.compile(r"[\s(]*(select|with|insert|update|delete|merge)\b", re.IGNORECASE)
_EXAMPLES = 15
_LONGEST_FIELD = 2**30


@dataclass
class Sent:
    """One statement, whatever its values."""

    text: str
    calls: float = 0.0
    milliseconds: float = 0.0  # in all, with every wait for a lock or a CPU
    examples: list[str] = field(default_factory=list)
    slowest: tuple[float, str] = (-1.0, "")


def read(file: Path, since: float, until: float) -> dict[str, Sent]:
    """By fingerprint. The examples are typical, though the log favours the slow ones."""
    found: dict[str, Sent] = {}
    random = Random(0)
    for text, values, milliseconds in _entries(file, since, until):
        sent = found.setdefault(fingerprint(text), Sent(text, examples=[""] * _EXAMPLES))
        weight = 1 if milliseconds >= _SLOW else 1 / _SAMPLED
        sent.calls += weight
        sent.milliseconds += weight * milliseconds
        if milliseconds > sent.slowest[0]:
            sent.slowest = milliseconds, _with_values(text, values)
        for place in range(_EXAMPLES):
            if random.random() < weight / sent.calls:
                sent.examples[place] = _with_values(text, values)
    return found


def _with_values(text: str, logged: str) -> str:
    values = dict(_VALUE.findall(logged))
    return _PLACEHOLDER.sub(lambda token: values.get(token[0], token[0]), text)


def _entries(file: Path, since: float, until: float) -> Iterator[tuple[str, str, float]]:
    csv.field_size_limit(_LONGEST_FIELD)
    first, last = (f"{datetime.fromtimestamp(at, UTC):%F %T.%f}" for at in (since, until))
    with file.open(newline="", encoding="utf-8", errors="replace") as lines:
        for row in csv.reader(lines):
            if len(row) <= _QUERY or not first <= row[_TIME] <= last:
                continue
            if ran := _RAN.match(row[_MESSAGE]):
                text, values, milliseconds = ran[2], row[_DETAIL], float(ran[1])
            elif row[_STATE] == _CANCELLED:  # its duration is not logged
                text, values, milliseconds = row[_QUERY], row[_CONTEXT], 10_000
            else:
                continue
            for statement in split(text):
                if _EXPLAINABLE.match(without_literals(statement[:1000])):
                    yield statement.strip(), values, milliseconds
