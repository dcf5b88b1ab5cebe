import re
from dataclasses import fields

import pytest
from pydantic import Field, SecretStr, ValidationError

from headroom_runtime.config.app_settings import SettingsWithFiles
from headroom_runtime.config.settings import Settings
from headroom_runtime.errors import ConfigError
from headroom_runtime.postgres.settings import DatabaseSettings

URL = "postgresql://app:s3cr3t@db/shop"


class App(SettingsWithFiles, env_prefix="SHOP_", env_ignore_empty=True, extra="ignore"):
    token: SecretStr = SecretStr("")
    hosts: list[str] = Field(default_factory=list)
    key: str = Field("", validation_alias="API_KEY")
    report: str = "unset"
    report_file: str = ""


@pytest.mark.parametrize("saved", ["{}", "{}\n", "\ufeff{}\r\n", " {} \n\n"])
def test_a_file_reads_as_people_save_it(tmp_path, saved):
    (path := tmp_path / "my secret").write_bytes(saved.format(URL).encode())
    assert DatabaseSettings.read({"DATABASE_URL_FILE": str(path)}).database_url == URL
    both = {"DATABASE_URL_FILE": str(path), "DATABASE_URL": URL}  # as an entry script may do
    assert DatabaseSettings.read(both).database_url == URL


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "No such file"),
        (b"\n", "is empty"),
        (URL.encode("utf-16"), "not UTF-8"),
        (b"s3cr3t" * 2**18, "over 1 MiB"),
        (URL.encode() + b"2", "both set, and differ"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_named_and_its_content_is_not_shown(tmp_path, content, cause):
    if content is not None:
        (tmp_path / "url").write_bytes(content)
    with pytest.raises(ConfigError, match=f"DATABASE_URL_FILE.*{re.escape(cause)}") as raised:
        DatabaseSettings.read({"DATABASE_URL_FILE": str(tmp_path / "url"), "DATABASE_URL": URL})
    assert "s3cr3t" not in str(raised.value)


@pytest.mark.parametrize("kind", [Settings, DatabaseSettings])
def test_a_file_that_is_no_value_of_its_setting_is_not_shown(tmp_path, kind):
    (tmp_path / "app.log").write_text("a s3cr3t line")
    for name in {spec.name.upper() for spec in fields(kind)} - {"LOG_LEVEL", "LOG_FORMAT"}:
        with pytest.raises(ConfigError, match=f"^{name}") as raised:
            settings = kind.read({f"{name}_FILE": str(tmp_path / "app.log")})
            settings.parameters()  # which is where DATABASE_URL is checked
        assert "s3cr3t" not in str(raised.value)


def test_the_apps_settings_show_no_value_and_drop_no_reference(tmp_path):
    (tmp_path / ".env").write_text('SHOP_HOSTS={"a": "s3cr3t"}')
    with pytest.raises(ValidationError, match="hosts") as raised:
        App(_env_file=tmp_path / ".env")
    assert "s3cr3t" not in str(raised.value)
    (tmp_path / ".env").write_text("SHOP_TOKEN=ab${x}cd")
    with pytest.raises(ConfigError, match="SHOP_TOKEN refers to"):
        App(_env_file=tmp_path / ".env")


def test_any_field_of_the_app_takes_a_file_unless_that_name_is_a_field(tmp_path, monkeypatch):
    for name, text in {"SHOP_TOKEN": "t\n", "SHOP_HOSTS": '["a"]', "SHOP_REPORT": "r"}.items():
        (tmp_path / name).write_text(text)
        monkeypatch.setenv(f"{name}_FILE", str(tmp_path / name))
    (tmp_path / "key").write_text("line 1\nline 2\n")
    (tmp_path / ".env").write_text(f"API_KEY_FILE={tmp_path}/key\nLOG_FILE=/no/such/file\n")

    app = App(_env_file=tmp_path / ".env")
    assert (app.token.get_secret_value(), app.hosts, app.key) == ("t", ["a"], "line 1\nline 2")
    assert (app.report, app.report_file) == ("unset", str(tmp_path / "SHOP_REPORT"))


def test_an_apps_own_level_for_its_log_file_is_not_taken_for_a_path():
    assert Settings.read({"LOG_LEVEL_FILE": "DEBUG", "LOG_FORMAT_FILE": "%(name)s"}) == Settings()
