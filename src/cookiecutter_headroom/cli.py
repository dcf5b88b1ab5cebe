"""`cookiecutter-headroom`: cookiecutter's own command line, on the template in this package."""

import json
import logging
import shutil
import tempfile
from difflib import get_close_matches
from pathlib import Path
from typing import Any

import click
from cookiecutter.cli import main as cookiecutter
from cookiecutter.exceptions import CookiecutterException
from jinja2 import TemplateSyntaxError

NAME = "cookiecutter-headroom"
BUNDLED = Path(__file__).with_name("template")
TEMPLATE = BUNDLED if BUNDLED.exists() else Path(__file__).parents[2]  # an editable install
QUESTIONS = [
    name
    for name in json.loads((TEMPLATE / "cookiecutter.json").read_bytes())
    if not name.startswith("_")
]


def without_bytecode(scratch: Path) -> Path:
    """Installers compile the template's .py files, and cookiecutter would copy the results."""
    if TEMPLATE != BUNDLED:
        return TEMPLATE
    # cookiecutter names the file that --replay reads after this folder.
    return shutil.copytree(BUNDLED, scratch / NAME, ignore=shutil.ignore_patterns("__pycache__"))


def as_utf8(replay_file: Path, scratch: Path) -> Path:
    """cookiecutter reads only plain UTF-8 under a name that ends in .json."""
    try:
        saved = json.loads(replay_file.read_bytes())
    except ValueError as error:
        raise click.ClickException(f"{replay_file} is not JSON: {error}") from None
    if not isinstance(saved, dict) or not isinstance(saved.get("cookiecutter"), dict):
        raise click.ClickException(f'{replay_file} must hold the answers under "cookiecutter".')
    refuse_unknown([name for name in saved["cookiecutter"] if not name.startswith("_")])
    copy = scratch / f"{NAME}.json"
    copy.write_text(json.dumps(saved))
    return copy


def refuse_unknown(names: list[str]) -> None:
    """cookiecutter ignores a misspelt name, and generates the default."""
    for name in names:
        if name not in QUESTIONS:
            likely = get_close_matches(name, QUESTIONS, n=1) or QUESTIONS
            raise click.UsageError(f"There is no answer named {name!r}; try {', '.join(likely)}.")


def without_traceback(record: logging.LogRecord) -> bool:
    """A hook that refuses an answer has said why, and a traceback would bury that."""
    return not record.exc_info


@click.command(
    NAME,
    params=[p for p in cookiecutter.params if p.name not in ("template", "version")],
    context_settings=cookiecutter.context_settings,
    help=f"""Generate a Flask or FastAPI service from the Headroom template.

    EXTRA_CONTEXT gives answers as name=value. The names are {", ".join(QUESTIONS)}.

    \b
    {NAME} --no-input project_name=Shop framework=fastapi
    """,
)
@click.version_option(None, "-V", "--version", package_name=NAME)
@click.pass_context
def main(context: click.Context, /, **options: Any) -> None:
    if options["checkout"] or options["directory"]:
        raise click.UsageError(
            "--checkout and --directory choose from a repository, and this command holds one"
            " template; run `cookiecutter URL` with them."
        )
    refuse_unknown(list(options["extra_context"] or ()))
    logging.getLogger("cookiecutter.hooks").addFilter(without_traceback)
    scratch = Path(context.with_resource(tempfile.TemporaryDirectory()))
    try:
        if options["replay_file"]:
            options["replay_file"] = str(as_utf8(Path(options["replay_file"]), scratch))
        context.invoke(cookiecutter, template=str(without_bytecode(scratch)), **options)
    except (CookiecutterException, OSError, ValueError) as error:
        raise click.ClickException(f"{error} {error.__cause__ or ''}".strip()) from None
    except TemplateSyntaxError as error:
        raise click.ClickException(
            f"{error.source!r} is not valid Jinja ({error.message}); write "
            "{% raw %}...{% endraw %} round an answer's braces."
        ) from None
