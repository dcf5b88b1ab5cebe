import ast
import itertools
import json
import re
import shlex
import tomllib

import pytest
import yaml

from tests.support.projects import (
    FRAMEWORKS,
    ROOT,
    contents,
    cookiecutter,
    copy_repository,
    generate,
    run,
)

AWKWARD = """It's "fast" \\n \\ C:\\new 100% $HOME: #1 <é> & 😀 ''' \"\"\" \\"""


def broken_links(pages):
    for page in pages:
        for link in re.findall(r"\]\((?!https?:)([^)]+)", page.read_text()):
            name, _, anchor = link.partition("#")
            target = page.parent / name if name else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                yield page.name, link


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.+)", page.read_text().lower())
    return [re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings]


def test_it_ends_by_printing_three_commands_that_exist(tmp_path):
    output = cookiecutter(tmp_path / "my projects").stdout
    cd, *makes = (shlex.split(line, comments=True) for line in output.strip().splitlines()[-3:])
    assert cd == ["cd", str(tmp_path / "my projects/my-service")]
    for command in makes:
        assert run([*command, "--dry-run"], cd[1]).stdout


@pytest.mark.parametrize(
    ("framework", "database", "kubernetes"),
    list(itertools.product(FRAMEWORKS, ["none", "postgres"], [True, False])),
)
def test_every_combination_is_clean_with_awkward_text(tmp_path, framework, database, kubernetes):
    slug = "a-name-as-long-as-is-allowed-for-a-kubernetes-release"
    project = generate(
        tmp_path,
        project_name=AWKWARD,
        project_slug=slug,
        description=AWKWARD,
        framework=framework,
        database=database,
        kubernetes=kubernetes,
        python_version="3.11" if kubernetes else "3.14",
    )
    files = contents(project)
    assert not [name for name, text in files.items() if re.search(rb"cookiecutter\.|\r", text)]
    assert not [name for name in files if re.search(r"_parts|__pycache__|\.venv|\.lock", name)]
    assert tomllib.loads(files["pyproject.toml"].decode())["project"]["description"] == AWKWARD
    assert files["README.md"].decode().count(AWKWARD) == 2
    constants = ast.parse(files[f"src/{slug.replace('-', '_')}/__init__.py"]).body
    assert [statement.value.value for statement in constants] == [AWKWARD, AWKWARD]
    assert ("k8s/dashboard.json" if kubernetes else "dashboard.json") in files
    needs = tomllib.loads(files["pyproject.toml"].decode())["project"]["dependencies"]
    runtime = tomllib.loads(files["runtime/pyproject.toml"].decode())["project"]
    extras = runtime["optional-dependencies"]
    needs += runtime["dependencies"] + extras[framework] + extras.get(database, [])
    bounded = {re.match(r"[\w-]+", need)[0] for need in needs if "<" in need}
    updates = yaml.safe_load(files[".github/dependabot.yml"])["updates"]
    assert {each["dependency-name"] for each in updates[0]["ignore"]} - {
        "psycopg-binary"
    } == bounded
    assert b"(docs/updating.md)" in files["README.md"]
    assert not list(broken_links(project.rglob("*.md")))
    if database == "none":
        # An app that is brought in may have a psycopg2 and a migrations folder of its own.
        trace = rb"(?i)postgres|sqlalchemy|alembic|psycopg(?!2)|DATABASE_URL|DB_MAX"
        trace += rb'|(?<!live )migrat(?!ions")'
        # The load tool is the same everywhere, and counts connections where a service has them.
        general = ("loadtest/src/", "runtime/headroom_runtime/trial.py")
        tools = ("__main__", "control/trial_service", "tooling/prune_runtime", "tooling/stores")
        general += tuple(f"runtime/headroom_runtime/{name}.py" for name in tools)
        general += ("runtime/headroom_runtime/telemetry/libraries.py",)
        general += ("runtime/headroom_runtime/config/versions.py",)
        general += (
            "runtime/headroom_runtime/control/adoption/",
            "docs/worker-models.md",
        )  # for any app
        general += ("runtime/README.md", "runtime/pyproject.toml")  # those of the whole package
        general += ("docs/recipes.md",)  # one page, which says what each recipe needs
        # Any app may bring its own database, whose errors and statements are masked too.
        general += ("runtime/headroom_runtime/redaction/",)
        general += ("runtime/headroom_runtime/worker/master/",)  # PRELOAD closes its connections
        general += ("runtime/headroom_runtime/telemetry/traces/calls.py",)
        general += ("runtime/headroom_runtime/telemetry/profiles/waits.py",)
        # Any app may have migrations too, and `make compare` must notice that they changed.
        general += ("runtime/headroom_runtime/tooling/migration_files.py", "runtime/copies.sha256")
        general += ("runtime/headroom_runtime/project.py",)
        general += ("docs/compare.md", "docs/existing-app.md", "docs/headroom.md")
        general += ("docs/changelog.md",)  # of the whole template
        traces = [name for name, text in files.items() if re.search(trace, text)]
        assert not [name for name in traces if not name.startswith(general)]
    for check in (["check"], ["format", "--check"]):
        run([ROOT / ".venv/bin/ruff", *check, "--no-cache"], project)


@pytest.mark.parametrize(
    ("answers", "cause"),
    [
        ({"project_name": ""}, "empty"),
        ({"project_name": "😀"}, "empty"),
        ({"project_slug": ""}, "empty"),
        ({"project_name": "class"}, "keyword"),
        ({"project_name": "json"}, "standard library"),
        ({"project_name": "Flask"}, "itself uses"),
        ({"project_name": "3d api"}, "start with a letter"),
        ({"project_name": "x" * 70}, "Kubernetes"),
        ({"project_slug": "x" * 300}, "Kubernetes"),
        ({"project_slug": "a/b"}, "hyphens"),
        ({"project_slug": "../up"}, "hyphens"),
        ({"project_slug": "My_Café"}, "hyphens"),
    ],
)
def test_a_name_that_cannot_work_is_refused_with_one_that_does(tmp_path, answers, cause):
    (output := tmp_path / "out").mkdir()
    refusal = cookiecutter(output, **answers)
    assert refusal.returncode != 0
    assert list(tmp_path.rglob("*")) == [output]
    assert cause in refusal.stderr
    suggestion = re.search(r"project_slug .*; try '(.+)'", refusal.stderr)[1]
    assert (generate(output, project_slug=suggestion) / "Makefile").exists()


@pytest.mark.parametrize(
    ("name", "text"),
    [("python_version", "3.10"), ("python_version", "latest"), ("description", "two\nlines")],
)
def test_another_bad_answer_is_refused_by_name(tmp_path, name, text):
    refusal = cookiecutter(tmp_path, **{name: text})
    assert refusal.returncode != 0 and refusal.stderr.startswith(name)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(("name", "slug"), [("Café Crème", "cafe-creme"), ("a/b", "a-b")])
def test_a_name_gives_a_slug_and_a_package(tmp_path, name, slug):
    assert cookiecutter(tmp_path, project_name=name).returncode == 0
    assert (tmp_path / slug / "src" / slug.replace("-", "_") / "app.py").exists()


def test_an_answer_left_blank_in_the_users_config_is_refused_by_name(tmp_path):
    (config := tmp_path / "config.yaml").write_text("default_context:\n  project_name:\n")
    refusal = cookiecutter(tmp_path, "--config-file", str(config))
    assert refusal.returncode == 1 and refusal.stderr.startswith("project_name is null")
    assert list(tmp_path.iterdir()) == [config]


def test_a_template_saved_with_windows_line_endings_gives_the_same_files(tmp_path):
    source = copy_repository(tmp_path / "source")
    expected = contents(generate(tmp_path / "lf", template=source, database="postgres"))
    for name, content in contents(source).items():
        if b"\0" not in content and not (source / name).is_symlink():
            (source / name).write_bytes(content.replace(b"\n", b"\r\n"))
    assert contents(generate(tmp_path / "crlf", template=source, database="postgres")) == expected


def test_the_table_of_answers_has_every_question_with_its_default_and_choices():
    page = (ROOT / "docs/answers.md").read_text().partition("###")[0]
    rows = {name: rest for name, *rest in re.findall(r"(?m)^\| `(\w+)` \| (.+?) \| (.+) \|$", page)}
    questions = json.loads((ROOT / "cookiecutter.json").read_text())
    assert list(rows) == [name for name in questions if not name.startswith("_")]
    for name, (default, meaning) in rows.items():
        first, *others = given if isinstance(given := questions[name], list) else [given]
        shown = json.dumps(first).strip('"')
        assert default == ("from the name" if "project_name" in shown else f"`{shown}`")
        assert all(f"`{choice}`" in meaning for choice in others)


def test_the_links_in_this_repositorys_pages_resolve():
    pages = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), ROOT / "loadtest/README.md"]
    assert not list(broken_links(pages))
