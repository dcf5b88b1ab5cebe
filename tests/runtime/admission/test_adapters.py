import json
import sys
from pathlib import Path
from random import Random

import pytest

from headroom_runtime.admission import shared_counts
from headroom_runtime.admission.handlers import Handlers
from tests.support.projects import ROOT, run


@pytest.mark.parametrize("kind", ["threads", "gevent", "asyncio"])
def test_every_kind_of_waiter_is_refused_timed_out_and_woken_alike(kind):
    program = [sys.executable, Path(__file__).with_name("waiters.py"), kind]
    printed = run(program, ROOT, PYTHONPATH=str(ROOT / "runtime")).stdout
    assert json.loads(printed) == [{"fresh": False, "impatient": False, "committed": True}, 0, 0]


@pytest.mark.parametrize("limit", [5, 3000])
def test_workers_share_one_limit_however_unevenly_they_fill_it(tmp_path, limit):
    (shared := tmp_path / "places").write_bytes(bytes(shared_counts.size(3)))
    workers = [Handlers(limit) for _ in range(3)]
    for slot, worker in enumerate(workers):
        worker.places = shared_counts.Places(shared, 3, slot)
    random = Random(1)
    for key in range(2 * limit):
        random.choices(workers, [6, 3, 1])[0].begin(key, None)
        for worker in workers if key % 100 == 0 else ():
            worker.beat()

    assert sum(len(worker.running) for worker in workers) == limit
    workers[0].end(next(iter(workers[0].running)))
    assert workers[2].begin("next", None) and not workers[1].begin("one more", None)
