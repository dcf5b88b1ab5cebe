"""The two packages, and a service that gives up its copies of them."""

import re
import tomllib
import zipfile
from importlib import import_module

import pytest

from headroom_runtime.errors import ConfigError
from headroom_runtime.vendoring.unvendor import git_address, unvendor
from tests.support.cruft import change, create, cruft
from tests.support.projects import ROOT, commit, contents, copy_repository, generate, git, run
from tests.support.workflows import run_capacity_job


def public_names(folder):
    rows = re.findall(
        r"(?m)^\| `(headroom\w*\..+?)` \| (.+?) \|", (ROOT / folder / "README.md").read_text()
    )
    return {(module, name) for module, names in rows for name in re.findall(r"\w+", names)}


@pytest.mark.parametrize("folder", ["runtime", "loadtest"])
def test_a_wheel_is_private_licensed_and_whole_even_when_built_from_the_sdist(folder, tmp_path):
    run(["uv", "build", "--quiet", "--out-dir", tmp_path, ROOT / folder], tmp_path)
    (path,) = tmp_path.glob("*.whl")
    with zipfile.ZipFile(path) as wheel:
        files = {re.sub(r".*\.dist-info/", "", name): wheel.read(name) for name in wheel.namelist()}
    assert b"Private :: Do Not Upload" in files["METADATA"]
    assert b"## Public names" in files["METADATA"]
    assert files["licenses/LICENSE"] == (ROOT / "LICENSE").read_bytes()
    if folder == "runtime":
        for file in (*ROOT.glob("nginx/*.conf"), *ROOT.glob("runtime/*.conf*")):
            assert files[f"headroom_runtime/defaults/{file.relative_to(ROOT)}"] == file.read_bytes()


@pytest.mark.parametrize("folder", ["runtime", "loadtest"])
def test_the_public_names_in_a_readme_exist(folder):
    assert (listed := public_names(folder))
    assert not [name for module, name in listed if not hasattr(import_module(module), name)]


def test_the_runtimes_readme_lists_all_that_a_service_and_the_manual_import():
    text = "".join(
        path.read_text() for path in [*ROOT.glob("{{*/**/*.py"), *ROOT.glob("docs/*.md")]
    )
    imports = re.findall(r"from (headroom_runtime\S*) import (.+)", text)
    used = {(module, name) for module, names in imports for name in names.split(", ")}
    assert used - public_names("runtime") == {
        ("headroom_runtime.postgres", "local")
    }  # a module, which is listed


@pytest.mark.parametrize(
    ("given", "address"),
    [
        ("https://example.test/a/b.git@v1.0", "git+https://example.test/a/b.git@v1.0"),
        (" git+ssh://git@example.test:22/b@fix/x\n", "git+ssh://git@example.test:22/b@fix/x"),
        ("git@example.test:a/b.git@main", "git+ssh://git@example.test/a/b.git@main"),
        ("/tmp@main", "git+file:///tmp@main"),
    ],
)
def test_from_takes_what_git_clone_does(given, address):
    assert git_address(given) == address


@pytest.mark.parametrize(
    "given",
    [
        "",
        "headroom-runtime@1",
        "https://example.test/b",
        "git@example.test:a/b.git",
        "ssh://git@example.test/a/b",
        'https://example.test/b@v1", "other',
        "https://example.test/b@--upload-pack",
        "https://ada:swordfish@example.test/b@v1",
        "ssh://ada:swordfish@example.test/b@v1",
    ],
)
def test_any_other_from_is_refused_without_being_repeated(given):
    with pytest.raises(ConfigError, match=r"^FROM ") as refusal:
        git_address(given)
    assert "swordfish" not in str(refusal.value)


@pytest.mark.parametrize("linked", ["runtime", "nginx", "loadtest/src"])
def test_copies_that_are_kept_elsewhere_are_not_deleted(tmp_path, linked):
    project = generate(tmp_path)
    (project / linked).symlink_to((project / linked).rename(tmp_path / "shared"))
    with pytest.raises(ConfigError, match=f"kept elsewhere: {linked}"):
        unvendor(f"{tmp_path}@v1", project)


def tracked(project):
    names = git(project, "ls-files", "-co", "--exclude-standard").splitlines()
    return {name: (project / name).read_bytes() for name in names if (project / name).exists()}


def locked_source(file, name):
    (package,) = [x for x in tomllib.loads(file.read_text())["package"] if x["name"] == name]
    return package["source"]


@pytest.mark.timeout(600)
@pytest.mark.either_framework
def test_a_service_works_without_its_copies_and_takes_a_fix_by_one_ref(tmp_path, framework):
    template = copy_repository(tmp_path / "a template")
    git(template, "tag", "v1")
    project = create(template, framework=framework, database="postgres")
    change(project / "pyproject.toml", "compile-bytecode = true", "compile-bytecode = false")
    run(["uv", "add", "--frozen", "--project", "loadtest", "tzdata"], project)
    run(["make", "install"], project)
    assert "set" in git(project, "check-attr", "linguist-vendored", "nginx/app.conf").split()

    def refusal(ref):
        before = tracked(project)
        result = run(["make", "unvendor", f"FROM={template}@{ref}"], project, check=False)
        assert result.returncode == 2 and tracked(project) == before
        return result.stdout

    change(project / "nginx/logging.conf", '"logger":"access",', r'\g<0>"mine":1,')
    (project / "loadtest/src/headroom/mine.py").touch()
    assert "edited: nginx/logging.conf\n  added: loadtest/src/headroom/mine.py" in refusal("v1")
    (project / "loadtest/src/headroom/mine.py").unlink()
    (project / "nginx/logging.conf").rename(tmp_path / "aside")
    assert "cannot be installed" in refusal("no-such-tag")
    run(["make", "unvendor", f"FROM={template}@v1"], project)
    (tmp_path / "aside").rename(project / "nginx/logging.conf")
    commit(project)

    files = tracked(project)
    assert sum(text.count(b"\n") for name, text in files.items() if name.endswith(".py")) < 1200
    assert not (project / "runtime").exists() and b"psycopg" not in files["pyproject.toml"]
    assert list(project.glob("loadtest/.venv/lib/*/site-packages/tzdata"))
    assert " passed in " in run(["make", "test"], project).stdout

    for name in ("nginx/new.conf", "runtime/headroom_runtime/new.py", "loadtest/src/headroom/x.py"):
        (template / name).write_text("# new\n")
    for name in ("nginx/app.conf", "loadtest/pyproject.toml", "docs/jobs.md"):
        change(template / name, r"\A", "# fixed\n")
    fix = commit(template)
    assert "error" not in cruft(project, "update", "--skip-apply-ask").lower()
    assert git(project, "status", "--short").split() == ["M", ".cruft.json", "M", "docs/jobs.md"]

    change(project / "pyproject.toml", "@v1#", f"@{fix}#")
    make, summary = run_capacity_job(project, 'rate = 20\np99 = "10s"')
    assert f"(commit {fix[:7]}), headroom-loadtest 0." in summary, make.stdout
    log = (project / "capacity.log").read_text()
    assert f"(commit {fix[:7]})" in log and "the project's own nginx/logging.conf" in log
    assert '"mine":1' in log
    for lock, name in (("uv.lock", "headroom-runtime"), ("loadtest/uv.lock", "headroom-loadtest")):
        assert locked_source(project / lock, name)["git"].endswith(f"#{fix}")


@pytest.mark.parametrize("database", ["none", "postgres"])
def test_a_service_has_each_bound_once_but_for_its_last_line(tmp_path, database):
    project = generate(tmp_path, database=database)
    runtime = tomllib.loads((ROOT / "runtime/pyproject.toml").read_text())["project"]
    lists = [runtime["dependencies"], *runtime["optional-dependencies"].values()]
    bounds = [need for needs in lists for need in needs if "<" in need]
    files = contents(project)
    del files["runtime/pyproject.toml"]
    repeated = [need for need in bounds for text in files.values() if need.encode() in text]
    needs = tomllib.loads(files["pyproject.toml"].decode())["project"]["dependencies"]
    assert repeated == needs[-1:]


def test_pip_installs_a_service_with_its_copy_and_an_override_beats_a_bound(tmp_path):
    project = generate(tmp_path)
    without_sources = ["uv", "pip", "compile", "--quiet", "--no-sources", "pyproject.toml"]
    assert f"headroom-runtime @ {project.as_uri()}/runtime" in run(without_sources, project).stdout

    assert run(["uv", "add", "--no-sync", "gunicorn==23.0.0"], project, check=False).returncode
    line = re.search(r"override-dependencies.*", (ROOT / "docs/packages.md").read_text())[0]
    line = re.sub(r"==[\d.]+", "==23.0.0", line)
    change(project / "pyproject.toml", r"\[tool.uv\]\n", rf"\g<0>{line}\n")
    assert "gunicorn==23.0.0" in run(["uv", "export", "--quiet"], project).stdout
