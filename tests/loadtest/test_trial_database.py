"""Which database a load target may use, where it has no local one to offer."""

import pytest

from headroom_runtime.errors import ConfigError
from headroom_runtime.trial import DATABASE_SETTINGS, announce_database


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
