"""Where a service cannot have its CPUs to itself, the result says so."""

import os

import pytest

from headroom_runtime.control import placement
from headroom_runtime.serve.startup import cpus


@pytest.mark.parametrize(
    ("wanted", "quota", "service", "spare", "caveat"),
    [
        (2, None, [2, 3], 1, None),
        (3, None, [1, 2, 3], 0, None),
        (0.5, None, [3], 2, "APP_CPUS=0.5 was measured as 1"),
        (8, None, [0, 1, 2, 3], 0, "this machine has 4, so the service shared"),
        (1, 1, [3], 2, "this machine has 1, so the service shared"),
    ],
)
def test_the_service_gets_whole_cpus_of_its_own(monkeypatch, wanted, quota, service, spare, caveat):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0, 1, 2, 3})
    monkeypatch.setattr(os, "sched_setaffinity", lambda *_: None)
    monkeypatch.setattr(cpus, "cgroup_quota", lambda: quota)
    place = placement.divide_cpus(wanted)

    assert (place.service, place.spare_cpus()) == (service, spare)
    assert caveat in place.caveat if caveat else place.caveat is None


def test_a_system_that_cannot_pin_is_named(monkeypatch):
    monkeypatch.delattr(os, "sched_getaffinity")
    place = placement.divide_cpus(1)

    assert (place.service, "cannot be pinned" in place.caveat) == ([], True)
