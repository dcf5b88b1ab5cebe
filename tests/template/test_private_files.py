"""Credentials and local databases stay out of the image and out of git."""

import re
import shutil

import pytest

from headroom_runtime.control.adoption.files import AppFiles
from tests.support.files import build_context, files_for_git, write
from tests.support.projects import commit, contents, generate, run

BY_NAME = """
    staging.env .env.production tls.key tls.pem site.p12 id_rsa id_ed25519 .htpasswd .netrc .npmrc
    .pypirc .pgpass .envrc .git-credentials .aws/config .ssh/deploy .secrets.toml secrets.yaml
    credentials.json client_secret_12.json service-account.json token.json prod.tfvars
    db.sqlite3 db.sqlite3-wal app.db app.db-journal cache.sqlite prod.dump dump.rdb ci.kubeconfig
    app.keytab vault.kdbx deploy.ppk token.pickle
""".split()  # noqa: SIM905 - a list would take a line for each
KEY = "-----BEGIN PRIVATE " + "KEY-----\n" + "A" * 64
BY_CONTENT = {
    "data/orders": "SQLite format 3\0",
    "deploy/site": KEY,
    "shop-4f2a.json": '{"private_key": "' + KEY.replace("\n", "\\n") + '"}',
    "config/production.yaml": "database:\r\n  password: swordfish\r\n",
    "requirements/prod.txt": "--extra-index-url https://ada:swordfish@example.test/simple",
    "shop/local_settings.py": "SECRET_KEY = 'swordfish'",
    "instance/config.py": "",
    "secrets/database": "swordfish",
}
HARMLESS = {
    "shop/secrets.py": "password = vault.read('database')",
    "shop/credentials/__init__.py": "",
    "config/default.yaml": "password: ${PASSWORD}\nurl: https://ada:${PASSWORD}@example.test",
    "locales/de.json": '{"password": "Passwort"}',
    "package.json": '{"jsonwebtoken": "9.0.2", "js-tokens": "4.0.0"}',
    "alembic.ini": "sqlalchemy.url = driver://user:pass@localhost/dbname",
    "templates/login.html": "password: required",
}


@pytest.fixture(scope="module")
def generated(tmp_path_factory):
    return generate(tmp_path_factory.mktemp("generated"), database="postgres")


@pytest.fixture
def service(generated, tmp_path):
    return shutil.copytree(generated, tmp_path / "shop")


def test_a_service_gives_git_and_its_images_its_own_files_and_none_of_these(service):
    own, image, load_image = map(set, (contents(service), *map(build_context, images(service))))
    folders = ("", "nginx/custom/", "src/shop/", "loadtest/")
    write(service, {folder + name: "swordfish" for folder in folders for name in BY_NAME})

    assert files_for_git(service) - {""} == own
    assert [build_context(folder) for folder in images(service)] == [image, load_image]
    assert image >= {x for x in own if x.startswith(("src/", "runtime/", "nginx/", "migrations/"))}


def images(service):
    return service, service / "loadtest"


@pytest.mark.parametrize("name", ["deploy/site", "shop-4f2a.json"])
def test_the_builds_check_finds_a_private_key_under_any_name(service, name):
    check = re.search(r"(?ms)^RUN (if grep -rl.*?fi)$", (service / "Dockerfile").read_text())[1]
    command = ["sh", "-c", check.replace("/app", ".")]
    run(command, service)
    refusal = run(command, write(service, {name: BY_CONTENT[name]}), check=False)
    assert refusal.returncode == 1 and name in refusal.stdout


@pytest.mark.parametrize("target", ["image", "load-image"])
def test_a_login_in_a_url_stops_the_build_before_it_is_fetched_or_saved(service, target):
    pyproject, url = service / "pyproject.toml", "git+https://ada:swordfish@127.0.0.1:1/a.git@v1"
    pyproject.write_text(pyproject.read_text().replace("{root:uri}/runtime", url))
    refusal = run(["make", target], service, check=False)
    assert refusal.returncode == 2 and "has a login" in refusal.stdout
    assert "swordfish" not in refusal.stdout and not list(service.rglob(".mirror"))


@pytest.mark.parametrize("in_git", [True, False])
def test_adopt_leaves_them_behind_even_if_git_has_them(tmp_path, in_git):
    private = {folder + name: "" for folder in ("", "shop/") for name in BY_NAME} | BY_CONTENT
    old = write(tmp_path / "old", private | HARMLESS | {".gitignore": "/uploads", "uploads/a": ""})
    write(old, {"rows/PG_VERSION": "17", "rows/base/1/1259": ""})
    links = {"out": write(tmp_path, {"out": ""}) / "out", "key": "deploy/site", "up": "uploads/a"}
    for name, target in (links | {"same.json": "package.json"}).items():
        (old / name).symlink_to(target)
    if in_git:
        commit(old)

    files = AppFiles(old)

    assert set(map(str, files.wanted)) == {*HARMLESS, "same.json"}
    assert set(map(str, files.links)) == links.keys()
    assert set(map(str, files.sensitive)) >= {*BY_CONTENT, "db.sqlite3", ".netrc", "shop/.netrc"}
