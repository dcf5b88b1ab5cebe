"""A service may keep its own copy of any released nginx, gunicorn or supervisor file."""

import shutil
from dataclasses import replace

import pytest

from headroom_runtime.config.settings import Settings
from headroom_runtime.plan import Machine, make_plan
from headroom_runtime.project import Project
from headroom_runtime.rundir import RunDir
from headroom_runtime.serve.servers.nginx import Nginx
from tests.support.forwarding import PROXY, assert_only_the_proxy_decides
from tests.support.projects import ROOT


def copy_server_files(source, target):
    for path in (*source.glob("nginx/*.conf"), *source.glob("runtime/*.conf*")):
        (target / path.parent.name).mkdir(exist_ok=True)
        shutil.copy(path, target / path.parent.name)


@pytest.mark.threads
def test_with_all_of_them_it_serves_and_believes_no_client(serve, released):
    copy_server_files(released, serve.folder)
    assert_only_the_proxy_decides(serve.start(TRUSTED_PROXIES=PROXY, WEB_CONCURRENCY=1))


def test_nginx_takes_any_one_of_them_beside_todays_others(released, tmp_path):
    settings = Settings(trusted_proxies=(PROXY,), proxy_cors_origins=("*",))
    plan = make_plan(settings, Project(ROOT, "shop:app", "wsgi"), Machine(1, None, 4096, False))
    run = RunDir.create(replace(plan, traces=True))
    try:
        for old in released.glob("nginx/*.conf"):
            copy_server_files(ROOT, tmp_path)
            shutil.copy(old, tmp_path / "nginx")
            nginx = Nginx(settings, run.plan(), tmp_path)
            nginx.render(run)
            assert nginx.complaint(run) is None, old.name
    finally:
        shutil.rmtree(run.path)
