"""The README's commands run as written, and print what it shows."""

import re

import pytest

from tests.support.projects import ROOT, run

README = (ROOT / "README.md").read_text()


def without_figures(text):
    return [re.sub(r"\d[\d.,]*", "N", line.rstrip()) for line in text.splitlines()]


@pytest.mark.alone
def test_the_two_commands_end_in_the_verdict_that_is_shown(tmp_path):
    commands, verdict = re.search(r"```sh\n(.*?)```\s+```\n(.*?)```", README, re.S).groups()
    script = commands.replace("path/to/this/repository", '"$TEMPLATE"')
    (tmp_path / "config.yaml").write_text(f"replay_dir: {tmp_path}/replay")
    output = run(
        ["sh", "-c", 'yes "" | sh -ec "$0"', script],  # Enter at every question
        tmp_path,
        TEMPLATE=str(ROOT),
        COOKIECUTTER_CONFIG=str(tmp_path / "config.yaml"),
        ARGS="--duration 4s --warmup 1s",
    ).stdout
    assert set(without_figures(verdict)) <= set(without_figures(output)), output


def test_every_make_target_that_a_page_names_exists():
    makefiles = [ROOT / "Makefile", *ROOT.glob("{{*/Makefile"), *ROOT.glob("{{*/**/*.mk")]
    rules = "\n".join(path.read_text() for path in makefiles)
    targets = set(" ".join(re.findall(r"^([a-z][a-z -]*):", rules, re.M)).split())
    for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("{{*/README.md")]:
        named = re.findall(
            r"(?:^|`)make (?:-C \S+ )?([a-z][a-z-]*)(?=`|$| [^a-z])", page.read_text(), re.M
        )
        assert set(named) <= targets, page


def test_every_page_is_listed():
    listed = set(re.findall(r"\((docs/[a-z-]+\.md)\)", README.partition("## Pages")[2]))
    assert listed == {str(page.relative_to(ROOT)) for page in ROOT.glob("docs/*.md")}


def test_the_architecture_page_names_files_that_exist():
    page = (ROOT / "docs/architecture.md").read_text()
    names = re.findall(r"`([a-z_/]+\.py)`", page)
    assert names
    packages = ROOT / "runtime/headroom_runtime", ROOT / "loadtest/src/headroom"
    assert [name for name in names if not any((each / name).exists() for each in packages)] == []
