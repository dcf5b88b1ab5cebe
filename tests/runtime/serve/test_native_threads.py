"""numpy's own thread pool is read, in a worker and in a job."""

import os

import pytest

from tests.support.projects import libraries, run

pytestmark = [
    pytest.mark.parametrize("framework", ["flask"], indirect=True),
    pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="a share needs two CPUs"),
]

READ_POOL = """
import numpy, threadpoolctl
def nothing(): pass
with open("pools", "a") as file:
    print(threadpoolctl.threadpool_info()[0]["num_threads"], file=file)
"""


@pytest.fixture
def numeric(serve, shared_folder):
    serve.release(1, READ_POOL)
    serve.environ |= {"PYTHONPATH": str(libraries(shared_folder)), "APP_CPUS": "2"}
    return serve


@pytest.mark.parametrize(("workers", "share"), [(2, "1"), (1, "2")])
def test_each_worker_gets_its_share(numeric, workers, share):
    numeric.start(WEB_CONCURRENCY=workers, OMP_NUM_THREADS="")
    assert numeric.lines_of("pools") == [share] * workers
    assert numeric.logs()[0]["message"].endswith(f"; native threads: {share} a worker")


@pytest.mark.parametrize(
    ("file", "text"),
    [
        (".env", "OMP_NUM_THREADS=2"),
        ("pyproject.toml", "\n[tool.headroom.defaults]\nOPENBLAS_NUM_THREADS = 2"),
    ],
)
def test_the_users_own_size_is_kept(numeric, file, text):
    with (numeric.folder / file).open("a") as stored:
        stored.write(text)
    assert numeric.start().lines_of("pools") == ["2", "2"]
    assert numeric.logs()[0]["message"].endswith("_NUM_THREADS is 2)")


def test_a_job_gets_all_the_cpus_that_it_may_use(numeric):
    for settings in ({}, {"APP_CPUS": "1"}, {"APP_CPUS": "1", "OMP_NUM_THREADS": "2"}):
        job = [numeric.program.with_name("job"), "release:nothing"]
        run(job, numeric.folder, **numeric.environ | settings)
    assert numeric.lines_of("pools") == ["2", "1", "2"]
