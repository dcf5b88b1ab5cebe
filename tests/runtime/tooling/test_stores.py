"""Which database a load target may use, where it has no local one to offer."""

import pytest

from headroom_runtime.errors import ConfigError
from headroom_runtime.tooling.stores import (
    DATABASE_SETTINGS,
    announce_database,
    refuse_other_stores,
)


@pytest.fixture(autouse=True)
def no_database(monkeypatch):
    for name in DATABASE_SETTINGS:
        monkeypatch.delenv(name, raising=False)


@pytest.mark.parametrize("name", DATABASE_SETTINGS)
def test_one_in_dotenv_is_refused(tmp_path, name):
    (tmp_path / ".env").write_text(f"export {name}=mysql://db.test/shop\n")

    with pytest.raises(ConfigError, match=r"the database that \.env names"):
        announce_database(tmp_path, has_scratch=False)
    announce_database(tmp_path, has_scratch=True)


@pytest.mark.parametrize(
    ("url", "shown"),
    [
        ("mysql://ann:HUSH/@?#@db.test/shop", "mysql://***@db.test/shop;"),
        ("postgresql:///shop?password=HUSH&host=/run", "postgresql:///shop?host=/run;"),
        ("postgresql://db.test/shop?password=a@HUSH", "cannot be shown"),
        ("host=db.test password=HUSH", "cannot be shown"),
    ],
)
def test_the_environments_is_named_without_its_password(tmp_path, monkeypatch, capsys, url, shown):
    (file := tmp_path / "url").write_text(url)
    monkeypatch.setenv("DATABASE_URL_FILE", str(file))

    announce_database(tmp_path, has_scratch=False)

    said = capsys.readouterr().err
    assert shown in said and "HUSH" not in said


def test_another_store_in_dotenv_is_refused_until_the_environment_names_one(tmp_path, monkeypatch):
    lines = ["DATABASE_URL=mysql://db.test/shop", "SAME=${DATABASE_URL}?a=b", "API=https://a.test"]
    (tmp_path / ".env").write_text("\n".join([*lines, "OWN_URI=mongodb+srv://a:HUSH@db.test"]))

    with pytest.raises(ConfigError, match=r"\.env's OWN_URI; name one") as refusal:
        refuse_other_stores(tmp_path)
    assert "HUSH" not in str(refusal.value)
    monkeypatch.setenv("OWN_URI", "mongodb://127.0.0.1")
    refuse_other_stores(tmp_path)
    (tmp_path / ".env").write_text("DB_HOST=db.test")
    with pytest.raises(ConfigError, match="DB_HOST"):
        refuse_other_stores(tmp_path)
