"""The result on the terminal: figures first, so that the verdict is what stays in sight."""

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from headroom.report.content import advice, inside, summary
from headroom.result import Result
from headroom.wire.text import printable

_COLOURS = {"pass": "green", "fail": "red", "inconclusive": "yellow"}
_MARKS = {"pass": "ok", "fail": "FAILED", "inconclusive": "unsure"}


def show(result: Result) -> None:
    console = Console(markup=False, highlight=False, emoji=False)
    if not console.is_terminal:
        console.width = 200  # a log has no edge to wrap at

    def line(label: str, style: str, text: str) -> None:
        console.print(Text.assemble((label, style), printable(text)), soft_wrap=True)

    for table in summary.tables(result, most_rows=15):
        console.print()
        line(table.title, "bold", "")
        console.print(_drawn(table))
    if result.drill and result.drill.curve:
        console.print()
        line("", "", summary.curve_in_words(result.drill.curve))
    if result.sizing:
        console.print()
        line(summary.sizing_title(result.sizing), "bold", "")
        for step in result.sizing.arithmetic:
            line("  ", "", step)
    console.print()
    for warning in result.warnings:
        line("warning: ", "yellow", warning.message)
    if result.warnings:
        console.print()
    if versions := summary.versions(result):
        line("Versions: ", "bold", versions)
    # An address alone is on the next line already.
    service = summary.service(result)
    if service not in result.url:
        line("Service: ", "bold", service)
    if data := summary.data(result):
        line("Data: ", "bold", data)
    if covers := result.conditions.get("covers"):
        line("Covers: ", "bold", covers)
    style = f"bold {_COLOURS[result.verdict]}"
    is_comparison = result.command == "compare"  # its first check is its headline
    url = "" if is_comparison else f"{result.url}: "
    line(result.verdict.upper(), style, f"  {url}{summary.headline(result)}")
    for check in summary.checks(result)[1 if is_comparison else 0 :]:
        line(f"  {_MARKS[check.verdict]:<7}", _COLOURS[check.verdict], check.message)
    for number, text in enumerate(inside.why(result)):
        line("     " if number else "Why: ", "bold", text)
    proof = result.diagnosis.proof if result.diagnosis else None
    line("Next: ", "bold", advice.next_step(result).removesuffix(f" {proof}"))
    if proof:
        line("      ", "", proof)


def _drawn(table: summary.Table) -> Table:
    drawn = Table(box=box.SIMPLE_HEAD, show_edge=False, collapse_padding=True, header_style="dim")
    for index, column in enumerate(table.columns):
        numeric = index in table.numeric
        drawn.add_column(
            column, justify="right" if numeric else "left", no_wrap=numeric, overflow="fold"
        )
    for row in table.rows:
        drawn.add_row(*map(Text, row))
    return drawn
