"""Lay out files and packages, and see which of them git and Docker would take."""

import json
import sys
import zipfile

from tests.support.projects import git, run


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return folder


def wheel(folder, name, version):
    """Its module has PRIVATE, which holds the folder's name."""
    folder.mkdir(parents=True, exist_ok=True)
    path, about = folder / f"{name}-{version}-py3-none-any.whl", f"{name}-{version}.dist-info"
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr(f"{name}.py", f"PRIVATE = {folder.name!r}")
        metadata = f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
        archive.writestr(f"{about}/METADATA", metadata)
        archive.writestr(f"{about}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        archive.writestr(f"{about}/RECORD", "")
    return path


def files_for_git(project):
    git(project, "init", "--quiet")
    return set(git(project, "ls-files", "-zco", "--exclude-standard").split("\0"))


def build_context(folder):
    """By Docker's own library for Python, so that no engine is needed."""
    script = (
        "import json, docker.utils as d; lines = open('.dockerignore').read().splitlines();"
        "patterns = [x.lstrip('/') for x in lines if x and not x.startswith('#')];"
        "print(json.dumps(list(d.exclude_paths('.', patterns))))"
    )
    with_docker = ["uv", "run", "-q", "--no-project", "--no-config", "--isolated", "--with=docker"]
    output = run([*with_docker, "--python", sys.executable, "python", "-I", "-c", script], folder)
    return {name for name in json.loads(output.stdout) if (folder / name).is_file()}
