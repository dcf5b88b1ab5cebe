from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from headroom_runtime.config.settings import Settings
from headroom_runtime.errors import ConfigError
from headroom_runtime.plan import Machine, make_plan
from headroom_runtime.project import Project
from headroom_runtime.serve.startup.cpus import cgroup_quota, memory

PROJECT = Project(Path(), "shop.app:create_app()", "wsgi")


def plan(affinity=2, quota=None, open_files=2**20, **settings):
    return make_plan(Settings(**settings), PROJECT, Machine(affinity, quota, open_files, False))


@pytest.mark.parametrize(
    ("given_", "workers", "reason"),
    [
        ({"affinity": 64, "quota": 2}, 5, "quota 2"),
        ({"affinity": 64, "quota": 0.5}, 3, "quota 0.5"),
        ({"affinity": 1, "quota": 4}, 3, "affinity 1"),
        ({"affinity": 64, "quota": 16}, 33, "quota 16"),
        ({"affinity": 64}, 17, "capped"),
        ({"app_cpus": 2.5}, 7, "APP_CPUS"),
        ({"web_concurrency": 4}, 4, "WEB_CONCURRENCY"),
    ],
)
def test_workers_follow_the_usable_cpus_and_say_why(given_, workers, reason):
    assert plan(**given_).workers == workers
    assert reason in plan(**given_).explanation


@pytest.mark.parametrize(
    ("given_", "share"),
    [
        ({"affinity": 2}, 1),
        ({"affinity": 16, "web_concurrency": 1}, 16),
        ({"affinity": 16, "web_concurrency": 5}, 3),
        ({"affinity": 64, "quota": 4, "web_concurrency": 1}, 4),
        ({"affinity": 64, "quota": 0.5, "web_concurrency": 1}, 1),
        ({"affinity": 64, "app_cpus": 4, "web_concurrency": 2}, 2),
        ({"affinity": 2, "app_cpus": 8, "web_concurrency": 1}, 2),
    ],
)
def test_native_threads_share_the_usable_cpus(given_, share):
    assert plan(**given_).native_threads == share


@given(
    st.integers(1, 256),
    st.integers(256, 2**20),
    st.floats(0, 3600),
    st.floats(0, 3600),
    st.floats(0.001, 3600),
)
def test_the_numbers_keep_their_order(cpus, files, delay, graceful, timeout):
    p = plan(
        app_cpus=cpus,
        open_files=files,
        drain_delay=delay,
        graceful_timeout=graceful,
        request_timeout=timeout,
    )
    assert delay + graceful < p.stop_time <= delay + graceful + 3.3  # of the 5 s that are promised
    assert graceful < p.gunicorn_stop_time
    assert p.websocket_ping < timeout < p.worker_timeout
    assert 0 < 2 * p.max_in_flight < p.nginx_connections < p.open_files <= files


def test_more_requests_than_open_files_allow_are_refused():
    with pytest.raises(ConfigError, match=r"MAX_IN_FLIGHT.*320.*ulimit"):
        plan(open_files=1024, max_in_flight=1000)


def write_cgroups(root, group, mount, files):
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in {**files, "proc/self/cgroup": group, "proc/self/mountinfo": mount}.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text + "\n")
    return root


V2 = "29 23 0:26 / /sys/fs/cgroup rw shared:4 - cgroup2 cgroup2 rw"
V1 = "33 25 0:28 /docker/a /sys/fs/cgroup/cpu,cpuacct ro - cgroup cgroup rw,cpu,cpuacct"


@pytest.mark.parametrize(
    ("group", "mount", "files", "quota"),
    [
        ("0::/", V2, {"cpu.max": "150000 100000"}, 1.5),
        ("0::/", V2, {"cpu.max": "max 100000"}, None),
        ("0::/a/b", V2, {"a/cpu.max": "50000 100000", "a/b/cpu.max": "200000 100000"}, 0.5),
        ("0::/a/b", V2, {}, None),
        (
            "3:cpuset:/x\n2:cpu,cpuacct:/docker/a",
            V1,
            {"cpu,cpuacct/cpu.cfs_quota_us": "25000", "cpu,cpuacct/cpu.cfs_period_us": "100000"},
            0.25,
        ),
        (
            "2:cpu,cpuacct:/docker/a",
            V1,
            {"cpu,cpuacct/cpu.cfs_quota_us": "-1", "cpu,cpuacct/cpu.cfs_period_us": "100000"},
            None,
        ),
    ],
)
def test_the_tightest_cgroup_quota_counts(tmp_path, group, mount, files, quota):
    assert cgroup_quota(write_cgroups(tmp_path, group, mount, files)) == quota


@pytest.mark.parametrize(
    ("group", "mount", "files"),
    [
        ("0::/a/b", V2, {"a/memory.max": "4096", "a/b/memory.max": "max"}),
        (
            "2:memory:/docker/a",
            V1.replace("cpu,cpuacct", "memory"),
            {"memory/memory.limit_in_bytes": "4096"},
        ),
    ],
)
def test_the_tightest_memory_limit_counts(tmp_path, group, mount, files):
    assert memory(write_cgroups(tmp_path, group, mount, files)) == 4096 < memory(tmp_path / "none")


def test_bodies_may_pass_only_the_default_limit_and_only_with_memory_to_spare():
    pod = Machine(1, None, 2**20, False, memory=500)
    assert make_plan(Settings(), PROJECT, pod).ample_memory == 100
    assert make_plan(Settings(max_body_memory=50), PROJECT, pod).ample_memory == 0


def test_without_cgroups_there_is_no_quota(tmp_path):
    assert cgroup_quota(tmp_path) is None
