import dataclasses

import pytest
from hypothesis import given
from hypothesis import strategies as st

from headroom_runtime.config.settings import Settings
from headroom_runtime.errors import ConfigError
from headroom_runtime.plan import IN_FLIGHT_PER_WORKER
from headroom_runtime.project import find_project, with_dotenv
from tests.support.tables import assert_lists_the_settings

NAMES = [field.name.upper() for field in dataclasses.fields(Settings)]


@pytest.mark.parametrize(
    ("name", "text", "value"),
    [
        ("REQUEST_TIMEOUT", "30", 30),
        ("REQUEST_TIMEOUT", " 1.5 s ", 1.5),
        ("REQUEST_TIMEOUT", "500ms", 0.5),
        ("MAX_QUEUE_TIME", "0", 0),
        ("MAX_BODY_SIZE", "10M", 10 * 2**20),
        ("MAX_BODY_SIZE", "1g", 2**30),
        ("MAX_BODY_SIZE", "512", 512),
        ("MAX_WORKER_MEMORY", "512m", 2**29),
        ("MAX_WORKER_MEMORY", "1.5Gi", 3 * 2**29),
        ("MAX_WORKER_MEMORY", "512 MiB", 2**29),
        ("MAX_WORKER_MEMORY", "Off", None),
        ("APP_CPUS", "250m", 0.25),
        ("ACCESS_LOG", "False", False),
        ("LOG_LEVEL", "DEBUG", "debug"),
        ("METRICS_BIND", "off", None),
        ("METRICS_BIND", "[::1]:9464", "[::1]:9464"),
        ("BIND_ADDRESS", "localhost", "127.0.0.1"),
        ("TRUSTED_PROXIES", "10.1.2.3/8, ::1", ("10.0.0.0/8", "::1/128")),
        ("TRUSTED_HEADERS", "X-Forwarded-Host, FOR proto,", ("for", "proto", "host")),
        ("TRUSTED_HEADERS", "none", ()),
        ("PORT", "", 8000),
    ],
)
def test_a_setting_reads_as_people_write_it(name, text, value):
    assert getattr(Settings.read({name: text}), name.lower()) == value


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("MAX_BODY_SIZE", "ten megs"),
        ("MAX_BODY_SIZE", "0"),
        ("PORT", "tcp://10.0.0.1:80"),
        ("PORT", "70000"),
        ("MAX_WORKER_MEMORY", "512"),
        ("START_TIMEOUT", "0"),
        ("WEB_CONCURRENCY", "0"),
        ("APP_CPUS", "nan"),
        ("REQUEST_TIMEOUT", "0"),
        ("DRAIN_DELAY", "-1"),
        ("BIND_ADDRESS", "::1%x; include /etc/passwd"),
        ("TRUSTED_PROXIES", "fe80::1%x;"),
        ("TRUSTED_HEADERS", "for,real-ip"),
        ("APP_MODULE", "--reload"),
        ("TLS_CERT_FILE", "/no/such/file"),
        ("METRICS_BIND", "0.0.0.0:8000"),
        ("LOG_FORMAT", "xml\nsecond line"),
    ],
)
def test_a_bad_setting_is_one_line_that_names_it(name, text):
    with pytest.raises(ConfigError, match=f"^{name}: [^\n]+$"):
        Settings.read({name: text})


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("PORT", "8000API_KEY=s3cr3t"),  # appended to a file with no last newline
        ("METRICS_BIND", "http://ada:s3cr3t@host:9464"),
        ("TLS_KEY_FILE", "s3cr3t"),
        ("TLS_CERT_FILE", "-----BEGIN PRIVATE KEY-----\ns3cr3t"),
        ("PORT_FILE", "s3cr3t"),
    ],
)
def test_a_bad_value_that_may_be_a_secret_is_not_shown(name, text):
    with pytest.raises(ConfigError, match=f"^{name}: ") as raised:
        Settings.read({name: text})
    assert "s3cr3t" not in str(raised.value)


@given(
    st.sampled_from(NAMES), st.text() | st.from_regex(r"[0-9.:%a-z\[\]/ ]{1,12}", fullmatch=True)
)
def test_any_text_is_a_value_or_a_clear_error(name, text):
    try:
        assert isinstance(Settings.read({name: text}), Settings)
    except ConfigError as error:
        assert name in str(error)


def test_the_environment_beats_dotenv_unless_it_is_empty(tmp_path):
    (tmp_path / ".env").write_bytes(b'\xef\xbb\xbfA=file\r\nexport B="file"\r\nC=pa$$w$A\r\nD=\r\n')
    assert with_dotenv(tmp_path, {"A": "env", "B": ""}) == {"A": "env", "B": "file", "C": "pa$$w$A"}


def test_a_reference_in_dotenv_gives_the_value_that_is_in_effect(tmp_path, monkeypatch):
    (tmp_path / ".env").write_text("BASE=a\nZONE=eu\nKEY=${BASE}-${ZONE}-${NOT_SET:-v2}")
    monkeypatch.setenv("ZONE", "us")
    assert with_dotenv(tmp_path, {})["KEY"] == "a-us-v2"


@pytest.mark.parametrize(
    ("lines", "value"),
    [
        ("KEY=a${NOT_SET:-$}{x}b", "a${x}b"),
        ("KEY='a$x${b'", "a$x${b"),
        ("TAIL=\nKEY=a${TAIL}", "a"),
        ("KEY=${EMPTY:-b}", "b"),
        ("EMPTY=a\nKEY=${EMPTY}", "a"),
        ("OVERRIDDEN=${x}\nKEY=${OVERRIDDEN}", "env"),
        ("PASSED_ON\nKEY=a # why", "a"),
    ],
)
def test_dotenv_keeps_what_was_meant(tmp_path, monkeypatch, lines, value):
    monkeypatch.setenv("EMPTY", "")
    monkeypatch.setenv("OVERRIDDEN", "env")
    (tmp_path / ".env").write_text(lines)
    assert with_dotenv(tmp_path, {})["KEY"] == value


@pytest.mark.parametrize(
    ("lines", "cause"),
    [
        ("PW='s3cr3t${x}cd'", "line 3: PW refers to ${x}, which is not set"),
        ("PW=s3cr3t${LATER}\nLATER=a", "line 3: PW refers to ${LATER}, which is not set above"),
        ("PW=a${s3cr3t!}b", "line 3: PW refers to a variable"),
        ("PW=${x:-${A}}s3cr3t", "line 3: PW has a reference inside another"),
        ('PW="s3cr3t', "line 3: this line is not NAME=value"),
        ("PW: s3cr3t", "line 3: this line is not NAME=value"),
        ("PW:s3cr3t", "line 3: this line is not NAME=value"),
        ("PW=s3cr3t\0", "line 3: this line has a NUL"),
        ("PW=s3cr3t\xe9", "is not UTF-8"),
    ],
)
def test_dotenv_is_refused_rather_than_changed_and_no_value_is_shown(tmp_path, lines, cause):
    (tmp_path / ".env").write_bytes(f"A=1\r\n\r\n{lines}".encode("latin-1"))
    with pytest.raises(ConfigError) as raised:
        with_dotenv(tmp_path, {})
    assert cause in str(raised.value) and "s3cr3t" not in str(raised.value)


def test_a_folder_named_dotenv_sets_nothing(tmp_path):
    (tmp_path / ".env").mkdir()
    assert with_dotenv(tmp_path, {}) == {}


def test_the_projects_defaults_come_last_and_a_misspelt_one_is_refused(tmp_path, monkeypatch):
    table = '[tool.headroom]\napp = "a:b"\ninterface = "wsgi"\n[tool.headroom.defaults]\n'
    (tmp_path / "pyproject.toml").write_text(f"{table}APP_THREADS = 4\nMAX_STREAMS = 2")
    (tmp_path / ".env").write_text("MAX_STREAMS=3")
    monkeypatch.chdir(tmp_path)
    settings = Settings.read(find_project().environ())
    assert (settings.app_threads, settings.max_streams) == (4, 3)
    (tmp_path / "pyproject.toml").write_text(f"{table}APP_THREAD = 4")
    with pytest.raises(ConfigError, match="has APP_THREAD, which"):
        find_project()


def test_the_manual_lists_exactly_the_settings_and_their_defaults():
    listed = assert_lists_the_settings("settings.md", Settings)
    assert listed["MAX_IN_FLIGHT"] == f"{IN_FLIGHT_PER_WORKER} for each worker"
