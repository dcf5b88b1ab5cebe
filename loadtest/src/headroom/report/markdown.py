"""A summary for a CI job's page or a pull request."""

import re

from headroom.report.content import advice, summary
from headroom.result import Result
from headroom.wire.text import printable


def _text(text: str) -> str:
    """Escapes whatever could start markup, a link, a mention or a new cell."""
    return re.sub(r"[\\`*_\[\]<>|&~#@$!]|:(?=//|[a-z])|(?<=www)\.", r"\\\g<0>", printable(text))


def _row(cells: list[str]) -> str:
    return f"| {' | '.join(cells)} |"


def render(result: Result) -> str:
    lines = [f"## {result.verdict.upper()}: {_text(summary.headline(result))}", ""]
    lines += [f"{_text(result.url)}, {_text(result.started_at)}", ""]
    if result.service:
        lines += [f"Service: {_text(summary.service(result))}", ""]
    if data := summary.data(result):
        lines += [f"Data: {_text(data)}", ""]
    if covers := result.conditions.get("covers"):
        lines += [f"Covers: {_text(covers)}", ""]
    if versions := summary.versions(result):
        lines += [f"Versions: {_text(versions)}", ""]
    lines += [f"- **{c.verdict}**: {_text(c.message)}" for c in summary.checks(result)]
    lines += [f"- warning: {_text(warning.message)}" for warning in result.warnings]
    if result.sizing:
        lines += ["", f"### {_text(summary.sizing_title(result.sizing))}", ""]
        lines += [f"- {_text(step)}" for step in result.sizing.arithmetic]
    for table in summary.tables(result, most_rows=25):
        rule = ["--:" if index in table.numeric else "---" for index in range(len(table.columns))]
        lines += ["", f"### {table.title}", "", _row(table.columns), _row(rule)]
        lines += [_row([_text(cell) for cell in row]) for row in table.rows]
    if found := result.diagnosis:
        lines += ["", f"**Why:** {_text(found.message)}"]
        for text in filter(None, (found.statement, found.plan)):
            lines += ["", _text(text)]
    return "\n".join([*lines, "", f"**Next:** {advice.next_step(result, _text)}", ""])
