import ast
import itertools
import re
import shlex
import shutil
import tomllib

import pytest

from tests.support.projects import ENVIRON, FRAMEWORKS, ROOT, cookiecutter, generate, run

AWKWARD = """It's "fast" \\n \\ C:\\new 100% $HOME: #1 <é> & 😀 ''' \"\"\" \\"""


def text_files(project):
    return {str(p.relative_to(project)): p.read_bytes() for p in project.rglob("*") if p.is_file()}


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
    files = text_files(project)
    assert not [name for name, text in files.items() if re.search(rb"cookiecutter\.|\r", text)]
    assert not [name for name in files if re.search(r"_parts|__pycache__|\.venv|\.lock", name)]
    assert tomllib.loads(files["pyproject.toml"].decode())["project"]["description"] == AWKWARD
    assert files["README.md"].decode().count(AWKWARD) == 2
    constants = ast.parse(files[f"src/{slug.replace('-', '_')}/__init__.py"]).body
    assert [statement.value.value for statement in constants] == [AWKWARD, AWKWARD]
    for name, text in files.items():
        for link in re.findall(r"\]\((?!https?:)([^)#]+)", text.decode()) * name.endswith(".md"):
            assert ((project / name).parent / link).exists(), (name, link)
    if database == "none":
        trace = rb"(?i)postgres|sqlalchemy|alembic|psycopg|DATABASE_URL|DB_MAX|migrat"
        assert not [name for name, text in files.items() if re.search(trace, text)]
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


def test_generating_again_keeps_the_users_files(tmp_path):
    project = generate(tmp_path)
    mine = [
        "src/shop/app.py",
        "src/shop/db.py",
        "nginx/nginx.conf",
        "nginx/custom/a.conf",
        "Makefile",
    ]
    for name in mine:
        (project / name).write_text("mine")
    before = text_files(project)
    assert text_files(generate(tmp_path, "-f", "-s")) == before


def test_a_git_url_the_gh_form_and_a_zip_give_what_a_path_gives(tmp_path, monkeypatch):
    source = tmp_path / "owner/headroom.git"
    for name in run(["git", "ls-files", "-zco", "--exclude-standard"], ROOT).stdout.split("\0")[
        :-1
    ]:
        if (ROOT / name).exists():
            (source / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, source / name)
    git = ["git", "-c", "user.name=Test", "-c", "user.email=test@example.test"]
    for command in (["init"], ["add", "."], ["commit", "-m", "Test"]):
        run([*git, *command], source)
    run([*git, "archive", "--prefix=headroom/", "-o", tmp_path / "headroom.zip", "HEAD"], source)
    expected = text_files(generate(tmp_path / "path", template=source))
    for number, form in enumerate(
        [f"file://{source}", "gh:owner/headroom", tmp_path / "headroom.zip"]
    ):
        (home := tmp_path / f"home{number}").mkdir()
        redirect = f'[url "file://{tmp_path}/"]\ninsteadOf = https://github.com/\n'
        (home / ".gitconfig").write_text(redirect + "[core]\nautocrlf = true\n")
        monkeypatch.setitem(ENVIRON, "HOME", str(home))
        assert text_files(generate(home, template=form)) == expected
