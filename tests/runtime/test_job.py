import json
import signal
import subprocess

import pytest

from tests.support.projects import ENVIRON

pytestmark = pytest.mark.parametrize("framework", ["flask"], indirect=True)

JOBS = """
import asyncio, logging, os, time
logging.basicConfig(level="INFO")

def greet(name):
    logging.info("%s, %s", os.environ["GREETING"], name, extra={"order": 7})

def crash():
    import no_such_library

def loop():
    try:
        logging.info("working")
        while True:
            try:
                time.sleep(60)
            except Exception:
                pass
    finally:
        logging.info("cleaned up")

async def async_loop():
    try:
        logging.info("working")
        await asyncio.sleep(600)
    finally:
        await asyncio.sleep(0)
        logging.info("cleaned up")

def polite(stop):
    logging.info("working")
    stop.wait()
    logging.info("cleaned up")

async def async_polite(stop):
    logging.info("working")
    await stop.wait()
    logging.info("cleaned up")

def deaf(stop):
    logging.info("working")
    time.sleep(600)
"""


@pytest.fixture
def job(project, tmp_path):
    (tmp_path / "pyproject.toml").write_text((project / "pyproject.toml").read_text())
    (tmp_path / "jobs.py").write_text(JOBS)
    (tmp_path / ".env").write_text("GREETING=Howdy\n")
    (tmp_path / "elsewhere").mkdir()
    started = []

    def start(*words, **settings):
        command, pipe = [project / ".venv/bin/job", *words], subprocess.PIPE
        place = {"cwd": tmp_path / "elsewhere", "env": ENVIRON | settings}
        started.append(subprocess.Popen(command, **place, stdout=pipe, stderr=pipe, text=True))
        return started[-1]

    yield start
    for process in started:
        process.kill()


def finish(process):
    with process:
        return [json.loads(line) for line in process.stdout], process.stderr.read(), process.wait()


def test_it_has_the_settings_its_arguments_and_json_logs(job):
    lines, errors, status = finish(job("jobs:greet", "--Ada"))
    assert (status, errors) == (0, "")
    assert [line["logger"] for line in lines] == ["job", "root", "job"]
    assert (lines[1]["message"], lines[1]["order"]) == ("Howdy, --Ada", 7)


def test_a_failure_is_logged_with_its_traceback(job):
    lines, _, status = finish(job("jobs:crash"))
    assert (status, lines[-1]["level"]) == (1, "error")
    assert "no_such_library" in lines[-1]["exception"]


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("jobs.greet", "write it like"),
        ("job:greet", "no module job"),
        ("jobs:gret", "no attribute 'gret'"),
        ("jobs:greet", "missing a required argument: 'name'"),
    ],
)
def test_what_cannot_be_called_is_one_line_that_says_why(job, name, cause):
    lines, errors, status = finish(job(name))
    assert (status, lines, errors.count("\n")) == (2, [], 1)
    assert cause in errors


@pytest.mark.parametrize(
    ("name", "expected"),
    [("loop", 143), ("async_loop", 143), ("polite", 0), ("async_polite", 0), ("deaf", 143)],
)
def test_sigterm_lets_it_clean_up_within_the_graceful_timeout(job, name, expected):
    process = job(f"jobs:{name}", GRACEFUL_TIMEOUT="200ms" if name == "deaf" else "60s")
    next(line for line in process.stdout if '"working"' in line)
    process.send_signal(signal.SIGTERM)
    lines, errors, status = finish(process)

    assert (status, errors) == (expected, "")
    if name == "deaf":
        assert "in deaf" in lines[0]["stack"]
    else:
        assert lines[0]["message"] == "cleaned up"
