"""One HTML file, with no script and nothing to fetch."""

from pathlib import Path

import jinja2

from headroom.report.content import advice, inside, summary
from headroom.report.html import charts
from headroom.result import Result


def render(result: Result) -> str:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    template = environment.get_template("page.html")
    return template.render(
        result=result,
        summary=summary,
        inside=inside,
        at=summary.at_broken_rate(result),
        next_step=advice.next_step(result),
        charts=list(charts.draw(result)),
    )
