"""Every way to get the template gives a service that works once the template is gone."""

import json
import os
import shutil
import sys
import tarfile
import tempfile
import threading
import zipfile
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from tests.support.projects import (
    QUICK_SYNC,
    ROOT,
    contents,
    copy_repository,
    generate,
    git,
    locked,
    run,
    uncompiled,
)

COOKIECUTTER = [sys.executable, "-m", "cookiecutter"]
# These ask whether it works, however slow the machine is.
SHORT_CHECK = "--rate 20 --duration 1s --warmup 0s --p99 60s --timeout 60s --json result.json"
PATIENT = {"WEB_CONCURRENCY": "1", "MAX_QUEUE_TIME": "0"}


def assert_passes(command, folder, **environ):
    """On a starved machine the generator runs late and rightly says so. Only that is retried."""
    for _ in range(5):
        (folder / "result.json").unlink(missing_ok=True)
        output = run(command, folder, check=False, **environ)
        assert (folder / "result.json").exists(), output.stdout
        result = json.loads((folder / "result.json").read_text())
        if [reason["code"] for reason in result["reasons"]] != ["generator"]:
            break
    assert output.returncode == 0, output.stdout
    assert (result["verdict"], result["requests"], result["failures"]) == ("pass", 20, 0)


def install_tool(requirement, folder):
    places = {"UV_TOOL_DIR": str(folder / "tools"), "UV_TOOL_BIN_DIR": str(folder / "bin")}
    run(["uv", "tool", "install", "--quiet", requirement], folder, **places)
    return folder / "bin"


def build(source, kind):
    run(["uv", "build", "--quiet", f"--{kind}"], source)
    return next(source.glob("dist/*.whl" if kind == "wheel" else "dist/*.tar.gz"))


@pytest.fixture(scope="module")
def headroom(shared_folder):
    """Installed on its own, from a copy of loadtest/ that is then deleted."""
    folder = shared_folder / "headroom-alone"
    with locked(f"{folder}.lock"):
        if not (folder / "bin/headroom").exists():
            shutil.copytree(ROOT / "loadtest", folder / "loadtest", ignore=lambda *_: [".venv"])
            install_tool("./loadtest", folder)
            shutil.rmtree(folder / "loadtest")
    return folder / "bin/headroom"


# Each route gives the command that generates. What it makes lies beside `source`.


def git_url(source):
    return [*COOKIECUTTER, f"file://{source}"]


def gh_form(source):
    redirect = f"url.file://{source.parent}/.insteadOf"
    git(source.parent, "config", "--file", ".gitconfig", redirect, "https://github.com/owner/")
    return [*COOKIECUTTER, "gh:owner/headroom"]


def zip_file(source):
    git(source, "archive", "--prefix=headroom/", "-o", "../headroom.zip", "HEAD")
    return [*COOKIECUTTER, source.with_name("headroom.zip")]


def autocrlf_clone(source):
    git(source.parent, "clone", "--quiet", "--config", "core.autocrlf=true", source, "clone")
    return [*COOKIECUTTER, source.with_name("clone")]


def wheel_by_pip(source):
    wheel, venv = build(source, "wheel"), source.with_name("venv")
    run(["uv", "venv", "--quiet", "--seed", venv], source.parent)
    run(["uv", "pip", "install", "--quiet", "--python", venv, wheel], source.parent)
    run([venv / "bin/pip", "install", "--force-reinstall", "--no-deps", wheel], source.parent)
    assert list(venv.glob("lib/*/*/cookiecutter_headroom/template/{{*/**/*.pyc"))
    shutil.rmtree(source)
    return [venv / "bin/cookiecutter-headroom"]


def sdist(source):
    programs = install_tool(build(source, "sdist"), source.parent)
    shutil.rmtree(source)
    return [programs / "cookiecutter-headroom"]


def git_install(source):
    programs = install_tool(f"git+file://{source}", source.parent)
    shutil.rmtree(source)
    return [programs / "cookiecutter-headroom"]


def with_uv(project):
    run(QUICK_SYNC, project)


def with_pip(project):
    run(["uv", "venv", "--quiet", "--seed"], project)
    run([".venv/bin/pip", "install", "--quiet", "--no-compile", "."], project)


@pytest.mark.parametrize(
    ("route", "framework", "install"),
    [
        (git_url, "fastapi", with_uv),
        (gh_form, "fastapi", None),
        (zip_file, "flask", None),
        (autocrlf_clone, "fastapi", None),
        (wheel_by_pip, "flask", with_pip),
        (sdist, "fastapi", None),
        (git_install, "flask", None),
    ],
)
def test_a_route_gives_the_same_files_and_they_pass_a_check(
    tmp_path, headroom, route, framework, install
):
    home = tmp_path / "home"
    source = copy_repository(home / "headroom.git")
    expected = contents(generate(tmp_path / "expected", template=source, framework=framework))
    answers = ["project_slug=shop", f"framework={framework}"]
    run([*route(source), "--no-input", "-o", "mes projets été", *answers], tmp_path, HOME=str(home))
    shutil.rmtree(home)

    project = tmp_path / "mes projets été/shop"
    assert contents(project) == expected
    if install:  # the files are the same, so each framework and each installer is tried once
        install(project)
        serve_for = [".venv/bin/python", "-m", "headroom_runtime.trial"]
        assert_passes([*serve_for, headroom, "check", *SHORT_CHECK.split()], project, **PATIENT)


@pytest.mark.thorough
def test_a_user_without_root_goes_from_the_wheel_to_a_verdict():
    with tempfile.TemporaryDirectory(dir="/tmp") as top:
        home = Path(top, "zoé martin")
        source = copy_repository(Path(top, "source"))
        (programs := home / ".local/bin").mkdir(parents=True)
        wheel = shutil.copy(build(source, "wheel"), home)
        shutil.rmtree(source)
        # Root's own uv and Python may lie where no one else can read them.
        shutil.copy(shutil.which("uv"), programs)
        user = os.geteuid() or 54321
        as_user = ["env", "-u", "XDG_CONFIG_HOME", "-u", "XDG_DATA_HOME"]
        if os.geteuid() == 0:
            run(["chown", "-R", f"{user}:{user}", top], top)
            as_user += ["setpriv", f"--reuid={user}", f"--regid={user}", "--clear-groups"]
        environ = PATIENT | {
            "HOME": str(home),
            "PATH": f"{programs}:/usr/bin:/bin",
            "UV_CACHE_DIR": str(home / ".cache/uv"),
            "UV_NO_DEV": "1",
        }

        run([*as_user, "uv", "tool", "install", "--quiet", wheel], home, **environ)
        run([*as_user, "cookiecutter-headroom", "--no-input"], home, **environ)
        project = uncompiled(home / "my-service")
        assert_passes([*as_user, "make", "capacity", f"ARGS={SHORT_CHECK}"], project, **environ)
        assert (project / "result.json").stat().st_uid == user


def test_headroom_alone_checks_a_service_that_we_did_not_generate(headroom, tmp_path):
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever).start()
        try:
            url = f"http://127.0.0.1:{server.server_port}/"
            flags = [*SHORT_CHECK.split(), "--html", "report.html"]
            assert_passes([headroom, "check", url, *flags], tmp_path)
        finally:
            server.shutdown()
    assert "PASS" in (tmp_path / "report.html").read_text()


def test_the_wheel_and_the_sdist_hold_the_whole_template_and_none_of_a_checkouts_litter(tmp_path):
    source = copy_repository(tmp_path / "source")
    tracked = set(git(source, "ls-files", "-z").split("\0")[:-1])
    for folder in (".", "loadtest", "runtime", "{{cookiecutter.project_slug}}"):
        for name in (".venv/litter", "__pycache__/litter.pyc", ".mypy_cache/litter"):
            (source / folder / name).parent.mkdir()
            (source / folder / name).touch()
    for name in ("uv.lock", "loadtest/uv.lock", ".env"):
        (source / name).touch()
    parts = ("hooks/", "{{", "docs/", "k8s/", "loadtest/", "nginx/", "runtime/")
    needed = {name for name in tracked if name.startswith(parts)}
    needed |= {"CHANGELOG.md", "cookiecutter.json", "local_extensions.py"}

    with tarfile.open(build(source, "sdist")) as archive:
        packed = {name.partition("/")[2] for name in archive.getnames()}
    assert needed <= packed and packed - tracked == {"PKG-INFO"}
    with zipfile.ZipFile(build(source, "wheel")) as archive:
        assert {name.partition("/template/")[2] for name in archive.namelist()} - {""} == needed
    executable = [name for name in needed if (source / name).stat().st_mode & 0o100]
    assert not executable, "neither a zip nor the hook keeps that bit"
