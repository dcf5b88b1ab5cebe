import json
import signal
import subprocess
from pathlib import Path

import pytest

from tests.support.projects import ENVIRON
from tests.support.serving import wait_for

pytestmark = pytest.mark.parametrize("framework", ["flask"], indirect=True)

JOBS = """
import asyncio, logging, multiprocessing, os, signal, sys, threading, time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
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

def swallows():
    try:
        loop()
    except SystemExit:
        pass

def say_once_returned():
    threading.main_thread().join()
    logging.info("working")

def stuck_thread():
    threading.Thread(target=lambda: (say_once_returned(), time.sleep(600)), name="sleeper").start()

def busy_executor():
    def work():
        logging.info("working")
        time.sleep(600)
    ThreadPoolExecutor(thread_name_prefix="sleeper").submit(work)

def polite_thread(stop):
    threading.Thread(target=lambda: (say_once_returned(), stop.wait(), done())).start()

def done(*_):
    logging.info("cleaned up")

def boom(*_):
    raise OSError("the disk is full")

def later(function):
    time.sleep(0.2)
    function()

async def async_later(function):
    await asyncio.sleep(0.05)
    function()

fork = multiprocessing.get_context("fork")

def pools():
    for _ in range(10):
        with fork.Pool(2) as pool:
            assert pool.map(abs, [-1, -2]) == [1, 2]
        child = fork.Process(target=time.sleep, args=[600])
        child.start()
        child.terminate()
        child.join()
        assert child.exitcode == -signal.SIGTERM
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as executor:
        assert executor.submit(os.getpid).result() != os.getpid()
    done()

def generator(end):
    yield
    globals()[end]()

async def async_generator(end):
    yield
    globals()[end]()

def thread(end):
    threading.Thread(target=later, args=[globals()[end]]).start()

def executor(end):
    returned = threading.Event()
    threading._register_atexit(returned.set)
    ThreadPoolExecutor().submit(lambda: (returned.wait(), globals()[end]()))

def process(end):
    read, write = os.pipe()
    fork.Process(target=lambda: (os.read(read, 1), globals()[end]())).start()
    threading._register_atexit(os.write, write, b"x")

async def task(end):
    asyncio.create_task(async_later(globals()[end]))

async def forgotten_task():
    asyncio.create_task(async_later(boom))
    await asyncio.sleep(0.1)

async def endless_task():
    asyncio.create_task(asyncio.sleep(600))

def unfinished_pool():
    fork.Pool(1).apply_async(time.sleep, [600])

def late_setting():
    from headroom_runtime.errors import ConfigError
    raise ConfigError("TOKEN is missing")

def leave(code):
    sys.exit(int(code) if code.isdigit() else code)

def own_settings():
    from pydantic_settings import BaseSettings
    class Settings(BaseSettings):
        password: str
        token: str
    logging.basicConfig(force=True)
    Settings()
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


def terminate_at_work(process):
    """Once every thread sleeps, since Python can miss a signal that comes just before a wait."""
    next(line for line in process.stdout if '"working"' in line)
    threads = Path(f"/proc/{process.pid}/task")
    wait_for(lambda: all(") S " in stat.read_text() for stat in 3 * list(threads.glob("*/stat"))))
    process.send_signal(signal.SIGTERM)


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
    {
        "loop": 143,
        "async_loop": 143,
        "swallows": 143,
        "polite": 0,
        "async_polite": 0,
        "polite_thread": 0,
        "deaf": 143,
    }.items(),
)
def test_sigterm_lets_it_clean_up_within_the_graceful_timeout(job, name, expected):
    process = job(f"jobs:{name}", GRACEFUL_TIMEOUT="200ms" if name == "deaf" else "60s")
    terminate_at_work(process)
    lines, errors, status = finish(process)

    assert (status, errors) == (expected, "")
    if name == "deaf":
        assert "in deaf" in lines[0]["stack"]
    else:
        assert lines[0]["message"] == "cleaned up"


@pytest.mark.parametrize("name", ["stuck_thread", "busy_executor"])
def test_sigterm_while_a_thread_still_works_is_no_success(job, name):
    process = job(f"jobs:{name}", GRACEFUL_TIMEOUT="200ms")
    terminate_at_work(process)
    lines, _, status = finish(process)
    assert status == 143 and "sleeper" in str(lines[-1]["threads"])


@pytest.mark.timeout(60)
def test_its_child_processes_end_when_they_are_told_to(job):
    lines, _, status = finish(job("jobs:pools"))
    assert (status, lines[-2]["message"]) == (0, "cleaned up")


@pytest.mark.parametrize(
    "name", ["generator", "async_generator", "thread", "executor", "process", "task"]
)
def test_work_that_outlasts_the_call_is_done_before_it_reports_and_decides_the_status(job, name):
    succeeding, failing = job(f"jobs:{name}", "done"), job(f"jobs:{name}", "boom")
    lines, _, status = finish(succeeding)
    assert (status, lines[-2]["message"]) == (0, "cleaned up")
    assert "finished" in lines[-1]["message"]
    lines, _, status = finish(failing)
    assert (status, lines[-1]["level"]) == (1, "error")
    assert any("the disk is full" in line.get("exception", "") for line in lines)


@pytest.mark.parametrize(
    ("words", "expected", "said"),
    [
        ("jobs:forgotten_task", 1, "the task async_later failed"),
        ("jobs:endless_task", 1, "these tasks are cancelled: sleep"),
        ("jobs:unfinished_pool", 1, "unfinished work is dropped"),
        ("jobs:late_setting", 1, "TOKEN is missing"),
        ("jobs:leave 0", 0, "finished after"),
        ("jobs:leave 7", 7, "failed after"),
        ("jobs:leave 256", 1, "failed after"),
        ("jobs:leave sorry", 1, "SystemExit: sorry"),
        ("script:main", 1, "failed after"),
    ],
)
def test_the_status_and_the_log_say_how_it_ended(job, tmp_path, words, expected, said):
    (tmp_path / "script.py").write_text("raise SystemExit(0)")
    lines, errors, status = finish(job(*words.split(), GRACEFUL_TIMEOUT="200ms"))
    assert (status, errors) == (expected, "") and said in str(lines)


@pytest.mark.parametrize("form", ["json", "text"])
def test_a_missing_setting_is_named_without_the_values_of_the_others(job, form):
    output, errors = job("jobs:own_settings", PASSWORD='sword"fish', LOG_FORMAT=form).communicate()
    assert "token" in output and "Field required" in output
    assert "fish" not in output + errors
