"""What a user does after the first day: cruft, replay files, and generating again."""

import hashlib
import json
import re
import sys
from pathlib import Path

import pytest

from headroom import result
from tests.support.cruft import change, create, cruft, leaves
from tests.support.projects import ROOT, commit, contents, copy_repository, generate, git, run

# Written by version 0.1.0. Later versions must read them, so never write them again.
FIXTURES = Path(__file__).with_name("fixtures")
SAVED_ANSWERS = {
    "project_name": "Café Shop",
    "project_slug": "cafe-shop",
    "description": 'It\'s "fast" 😀',
    "framework": "fastapi",
    "database": "postgres",
    "kubernetes": False,
    "python_version": "3.12",
}
AFTER_A_FIX = ["M", ".cruft.json", "M", "nginx/app.conf", "M", "runtime/copies.sha256"]
RENDERED = "{{cookiecutter.project_slug}}"


@pytest.fixture
def template(tmp_path):
    return copy_repository(tmp_path / "template")


def without_state(project):
    return {name: text for name, text in contents(project).items() if name != ".cruft.json"}


def replay(folder, saved):
    (folder / "saved.json").write_text(json.dumps(saved))
    command = [sys.executable, "-m", "cookiecutter", ROOT, "--replay-file", "saved.json"]
    return run(command, folder, check=False, HOME=str(folder / "home"))


def make_it_mine(project):
    (project / "nginx/custom/reports.conf").write_text("location /reports/ { include app.conf; }\n")
    (project / "k8s/templates/mine.yaml").write_text("kind: ConfigMap\n")
    (project / "src/shop/routes/example.py").unlink()
    change(project / "k8s/values.yaml", r"replicaCount: \d+", "replicaCount: 5")
    change(project / "loadtest/capacity.toml", r"(?m)^rate = \d+", "rate = 900")
    change(project / "pyproject.toml", r'version = "0.1.0"', 'version = "2.0.0"')
    for name in ("src/shop/app.py", "nginx/nginx.conf", "runtime/gunicorn.conf.py"):
        change(project / name, r"\A", "# mine\n")


def test_cruft_brings_a_fix_to_every_file_and_keeps_the_users_edits(template, tmp_path):
    project = create(template, database="postgres")
    make_it_mine(project)
    commit(project)
    before = without_state(project)

    for part in ("docs", "k8s", "loadtest", "nginx", "runtime", RENDERED):
        for name, content in contents(template / part).items():
            (template / part / name).write_bytes(content + b"\n# fixed\n")
    change(template / "CHANGELOG.md", r"\Z", "\n# fixed\n")
    (template / "runtime/headroom_runtime/added.py").write_text("# fixed\n")
    (template / "k8s/templates/pdb.yaml").unlink()
    newest = commit(template)
    output = cruft(project, "update", "--skip-apply-ask")

    expected = generate(tmp_path / "new", template=template, database="postgres")
    make_it_mine(expected)
    after = without_state(project)
    assert after == contents(expected)
    unchanged = {name for name in before if before[name] == after.get(name)}
    assert unchanged == {"nginx/custom/reports.conf", "k8s/templates/mine.yaml"}
    assert after.keys() ^ before.keys() == {
        "runtime/headroom_runtime/added.py",
        "k8s/templates/pdb.yaml",
    }
    assert json.loads((project / ".cruft.json").read_text())["commit"] == newest
    assert not git(project, "ls-files", "--unmerged")
    assert "make dev" not in output


def test_a_conflict_keeps_both_sides_and_the_other_fixes_arrive(template):
    project = create(template)
    change(project / "loadtest/capacity.toml", r"(?m)^rate = \d+", "rate = 900")
    commit(project)
    change(template / RENDERED / "loadtest/capacity.toml", r"(?m)^rate = \d+", "rate = 300")
    change(template / "nginx/app.conf", r"\Z", "# fixed\n")
    commit(template)

    cruft(project, "update", "--skip-apply-ask")
    assert "UU loadtest/capacity.toml" in git(project, "status", "--short")
    both_sides = r"(?s)<<<<<<<.*rate = 900.*=======.*rate = 300"
    assert re.search(both_sides, (project / "loadtest/capacity.toml").read_text())
    assert (project / "nginx/app.conf").read_text().endswith("# fixed\n")


def test_an_edited_file_that_the_template_deletes_stays_and_the_other_fixes_arrive(template):
    project = create(template)
    change(project / "k8s/templates/pdb.yaml", r"\A", "# mine\n")
    commit(project)
    (template / "k8s/templates/pdb.yaml").unlink()
    change(template / "nginx/app.conf", r"\Z", "# fixed\n")
    commit(template)

    assert "error: k8s/templates/pdb.yaml" in cruft(project, "update", "--skip-apply-ask")
    assert git(project, "status", "--short").split() == AFTER_A_FIX


def test_a_service_made_without_cruft_is_linked_and_gets_the_fixes_since(template, tmp_path):
    project = generate(tmp_path, template=template, framework="fastapi")
    generated_at = git(template, "rev-parse", "HEAD").strip()
    change(template / "nginx/app.conf", r"\Z", "# fixed\n")
    commit(template)

    answers = json.dumps({"project_slug": "shop", "framework": "fastapi"})
    flags = ["--checkout", generated_at, "--no-input", "--extra-context", answers]
    cruft(project, "link", template, *flags)
    assert cruft(project, "diff", "--exit-code") == ""
    commit(project)
    cruft(project, "update", "--skip-apply-ask")
    assert git(project, "status", "--short").split() == AFTER_A_FIX


def test_a_saved_cruft_file_is_read_and_an_answer_can_be_changed(template, tmp_path):
    project = generate(tmp_path, template=template, **SAVED_ANSWERS)
    state = json.loads((FIXTURES / "cruft.json").read_text())
    state |= {"template": str(template), "commit": git(template, "rev-parse", "HEAD").strip()}
    (project / ".cruft.json").write_text(json.dumps(state))
    commit(project)

    cruft(project, "update", "--skip-apply-ask", "--variables-to-update", '{"kubernetes": true}')
    expected = generate(tmp_path / "new", template=template, **SAVED_ANSWERS | {"kubernetes": True})
    assert without_state(project) == contents(expected)
    assert (project / "k8s/Chart.yaml").exists()


def test_the_extension_never_changes_as_cruft_keeps_the_old_one_imported():
    digest = hashlib.sha256((ROOT / "local_extensions.py").read_bytes()).hexdigest()
    assert digest == "84cd8f98661276d061946a46f01eaea085a190c7d87b2f4e0ae317d95c19e838"


def test_a_saved_replay_file_gives_the_same_bytes_as_its_answers(tmp_path):
    assert replay(tmp_path, json.loads((FIXTURES / "replay.json").read_text())).returncode == 0
    assert contents(tmp_path / "cafe-shop") == contents(generate(tmp_path / "new", **SAVED_ANSWERS))


def test_the_manuals_replay_file_needs_only_the_answers(tmp_path):
    example = re.search(r"(?s)```json(.+?)```", (ROOT / "docs/answers.md").read_text())[1]
    assert replay(tmp_path, json.loads(example)).returncode == 0
    assert (tmp_path / "book-shop/src/book_shop/db.py").exists()


def test_a_slug_edited_in_a_replay_file_renames_the_package_too(tmp_path):
    saved = json.loads((FIXTURES / "replay.json").read_text())
    saved["cookiecutter"]["project_slug"] = "tea-room"
    assert replay(tmp_path, saved).returncode == 0
    assert [path.name for path in (tmp_path / "tea-room/src").iterdir()] == ["tea_room"]


def test_each_bad_answer_in_a_replay_file_is_refused_by_name(tmp_path):
    bad = {"framework": "django", "database": "Postgres", "description": None, "kubernetes": "no"}
    refusal = replay(tmp_path, {"cookiecutter": SAVED_ANSWERS | bad})
    assert refusal.returncode == 1
    assert [line.split()[0] for line in refusal.stdout.splitlines()[:4]] == list(bad)
    assert not (tmp_path / "cafe-shop").exists()


def test_generating_again_keeps_the_users_files(tmp_path):
    project = generate(tmp_path)
    deleted = {"src/shop/routes/example.py": (project / "src/shop/routes/example.py").read_bytes()}
    make_it_mine(project)
    for name in ("src/shop/db.py", "Makefile"):
        (project / name).write_text("mine")
    before = contents(project)
    assert contents(generate(tmp_path, "-f", "-s")) == before | deleted

    overwritten = contents(generate(tmp_path, "-f"))
    assert overwritten["Makefile"] != b"mine"
    for name in ("k8s/templates/mine.yaml", "nginx/custom/reports.conf", "src/shop/db.py"):
        assert overwritten[name] == before[name]


def test_generating_again_will_not_delete_a_folder_named_like_the_hooks_own(tmp_path):
    (tmp_path / "shop/_parts").mkdir(parents=True)
    (tmp_path / "shop/_parts/mine.txt").write_text("mine")
    with pytest.raises(AssertionError, match="_parts would be deleted"):
        generate(tmp_path, "-f", "-s")
    assert contents(tmp_path) == {"shop/_parts/mine.txt": b"mine"}


@pytest.mark.parametrize("name", ["check.json", "find.json", "drill-kill.json"])
def test_no_value_of_a_saved_result_is_lost_in_reading(name):
    file = ROOT / "tests/loadtest/fixtures" / name
    read = json.loads(result.to_json(result.read(file)))
    assert not leaves(json.loads(file.read_text())).items() - leaves(read).items()
