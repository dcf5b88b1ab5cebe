import json
import sys
from pathlib import Path
from random import Random

import pytest

from headroom_runtime.admission.limits import Limits, SharedCounts
from headroom_runtime.admission.loop_queue import LoopQueue
from headroom_runtime.admission.pools import Handler
from headroom_runtime.admission.siblings import share_overload
from headroom_runtime.rundir import COUNTS_ROW_SIZE
from tests.support.projects import ROOT, run


@pytest.mark.parametrize("kind", ["threads", "gevent", "asyncio"])
def test_every_kind_of_waiter_is_refused_timed_out_and_woken_alike(kind):
    program = [sys.executable, Path(__file__).with_name("waiters.py"), kind]
    printed = run(program, ROOT, PYTHONPATH=str(ROOT / "runtime")).stdout
    assert json.loads(printed) == [{"fresh": False, "impatient": False, "committed": True}, 0, 0]


@pytest.mark.parametrize("limit", [5, 3000])
def test_workers_share_one_limit_however_unevenly_they_fill_it(tmp_path, limit):
    (shared := tmp_path / "counts").write_bytes(bytes(3 * COUNTS_ROW_SIZE))
    workers = [Limits(limit) for _ in range(3)]
    for slot, worker in enumerate(workers):
        worker.shared = SharedCounts(shared, slot)
    random = Random(1)
    for number in range(2 * limit):
        random.choices(workers, [6, 3, 1])[0].begin(Handler())
        for worker in workers if number % 100 == 0 else ():
            worker.beat()

    assert sum(len(worker.running) for worker in workers) == limit
    workers[0].end(next(iter(workers[0].running)))
    assert workers[2].begin(Handler()) and not workers[1].begin(Handler())


def test_a_worker_whose_queue_grows_sheds_once_another_does(tmp_path):
    (shared := tmp_path / "counts").write_bytes(bytes(3 * COUNTS_ROW_SIZE))
    workers = {Limits(9): LoopQueue(2, lambda: 5.0, lambda: (0, 0)) for _ in range(3)}
    for slot, waited in enumerate([2.5, 1, 0.01]):
        limits, queue = list(workers.items())[slot]
        limits.shared = SharedCounts(shared, slot)
        for waiter in "abc":
            queue.join(waiter, waited)
        queue.next()
        share_overload(limits, queue)
    assert [queue.shedder.is_shedding for queue in workers.values()] == [True, True, False]
