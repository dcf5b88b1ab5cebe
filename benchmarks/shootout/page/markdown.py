"""Numbers, text and tables as Markdown."""

import math
import re
from collections.abc import Iterable, Sequence

MISSING = "not measured"


def number(value: float | None) -> str:
    if value is None:
        return "-"
    return f"{value:,.0f}" if value >= 10 or value == 0 else f"{value:.2g}"


def times(ratio: float | None) -> str:
    if ratio is None:
        return MISSING
    if ratio == math.inf:
        return "∞"
    return f"{ratio:.2f}" if ratio < 10 else f"{ratio:,.0f}"


def text(words: str) -> str:
    """For what a failing program printed."""
    return re.sub(r"([\\`*_\[\]<>|&$~])", r"\\\1", words)


def table(heads: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [f"| {' | '.join(row)} |" for row in rows]
    if not lines:
        return "None in this run."
    return "\n".join([f"| {' | '.join(heads)} |", "|---" * len(heads) + "|", *lines])


def folded(summary: str, content: str) -> str:
    return f"<details><summary>{summary}</summary>\n\n{content}\n\n</details>"
