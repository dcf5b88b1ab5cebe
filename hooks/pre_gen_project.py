"""Refuse answers that cannot work, before anything is written."""

import json
import keyword
import re
import sys
import unicodedata
from pathlib import Path
from typing import Any

# Jinja runs the next line. In cookiecutter.json, a replay file would keep a stale package name.
# {{ cookiecutter.update(__package=cookiecutter.project_slug | replace("-", "_")) }}
ANSWERS = json.loads(r"""{{ cookiecutter | tojson }}""")

CHOICES = {"framework": ["flask", "fastapi"], "database": ["none", "postgres"]}
# Helm allows a release 53 characters, which leaves room for suffixes in Kubernetes' 63.
LONGEST_SLUG = 53
# Modules and distributions in a generated service's environment, and its own top-level folders.
TAKEN = """
    alembic annotated_doc annotated_types anyio ast_serialize blinker click dotenv fastapi flask
    gevent greenlet gunicorn h11 headroom headroom_loadtest headroom_runtime httpcore2 httptools
    httpx httpx2 idna iniconfig itsdangerous jinja2 librt loadtest locust mako markupsafe
    migrations mypy mypy_extensions mypyc nginx opentelemetry opentelemetry_api packaging pathspec
    pip pluggy prometheus_client psycopg psycopg_binary py pydantic pydantic_core
    pydantic_settings pygments pytest python_dotenv ruff runtime setuptools sniffio spectree
    sqlalchemy src starlette supervisor test tests truststore typing_extensions typing_inspection
    tzdata uvicorn uvicorn_worker uvloop websockets werkzeug zope zope_event zope_interface
"""
# Standard modules that the Python running this hook may be too old or too new to know.
OTHER_PYTHONS = """
    aifc annotationlib asynchat asyncore audioop cgi cgitb chunk compression crypt distutils imghdr
    imp lib2to3 mailcap nis nntplib pipes profiling smtpd sndhdr sunau telnetlib tomllib uu xdrlib
"""


def slug_fault(slug: str) -> str | None:
    package = slug.replace("-", "_")
    if not slug:
        return "is empty"
    if len(slug) > LONGEST_SLUG:
        return f"is longer than the {LONGEST_SLUG} characters that fit Kubernetes names"
    if not re.fullmatch(r"[a-z][a-z0-9]*(-[a-z0-9]+)*", slug):
        return "must be lower-case words and digits joined by hyphens, and start with a letter"
    if keyword.iskeyword(package):
        return "is a Python keyword"
    if package in sys.stdlib_module_names or package in OTHER_PYTHONS.split():
        return "is a module of Python's standard library"
    if package in TAKEN.split():
        return "is a package or folder that the service itself uses"
    return None


def suggest_slug(text: str) -> str:
    plain = unicodedata.normalize("NFKD", text).encode("ascii", "ignore").decode().lower()
    stem = "-".join(re.findall("[a-z0-9]+", plain))[:40].strip("-") or "my"
    return next(
        s for s in (stem, f"{stem}-service", f"app-{stem}") if not slug_fault(s) and s != "my"
    )


def wrong_kinds(answers: dict[str, Any]) -> list[str]:
    """cookiecutter checks what is typed at a prompt, but not what a replay file holds."""
    found = [
        f"{name} {answers[name]!r} is not a choice; write {' or '.join(choices)}."
        for name, choices in CHOICES.items()
        if answers[name] not in choices
    ]
    found += [
        f"{name} is {json.dumps(answers[name])}, which is not text; write it in quotes."
        for name in ("project_name", "project_slug", "description")
        if not isinstance(answers[name], str)
    ]
    if not isinstance(answers["kubernetes"], bool):
        found.append(f"kubernetes is {answers['kubernetes']!r}; write true or false, unquoted.")
    return found


def complaints(answers: dict[str, str]) -> list[str]:
    found = []
    if Path("_parts").exists():
        found.append(f"{Path('_parts').resolve()} would be deleted by generation; move it away.")
    if not answers["project_name"].strip():
        found.append('project_name is empty; try "My Service".')
    # cookiecutter makes the folder before this hook runs. So cookiecutter.json swaps a slug that
    # is no folder's name for ".refused", and keeps what was given.
    slug = answers["project_slug"]
    slug = answers["__given_slug"] if slug == ".refused" else slug
    if fault := slug_fault(slug):
        found.append(f"project_slug {slug!r} {fault}; try {suggest_slug(slug)!r}.")
    for name in ("project_name", "description"):
        if re.search("[\x00-\x08\n-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff]", answers[name]):
            found.append(f"{name} has a line break or control character; write one line of text.")
    version = str(answers["python_version"])
    match = re.fullmatch(r"3\.([1-9][0-9])(\.[0-9]+)?", version)
    if not match or int(match[1]) < 11:
        found.append(f"python_version {version!r} is not 3.11 or later; write it like 3.13.")
    return found


if __name__ == "__main__":
    sys.exit("\n".join(wrong_kinds(ANSWERS) or complaints(ANSWERS)) or 0)
