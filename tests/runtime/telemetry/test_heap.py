import gc
from types import SimpleNamespace

import pytest

from headroom_runtime.telemetry import heap


@pytest.mark.parametrize("was_on", [True, False])
def test_the_collector_stays_off_until_the_last_reader_of_stacks_is_done(
    was_on, monkeypatch, request
):
    monkeypatch.setattr(heap, "sys", SimpleNamespace(version_info=(3, 11)))
    request.addfinalizer(gc.enable)
    if not was_on:
        gc.disable()
    first = heap.reading_other_threads()
    first.__enter__()
    with heap.reading_other_threads():
        first.__exit__(None, None, None)
        assert not gc.isenabled()
    assert gc.isenabled() == was_on
