"""A node's CPU is read through a replica. Here a local shell plays the replica."""

import time
from contextlib import closing
from types import SimpleNamespace

from headroom.targets.gauges import Nodes
from headroom.targets.target import Replica

# Each answers as /proc/stat would. The busy one's node is idle for a quarter of its ticks.
SHELLS = {
    "dead": "exit 1",
    "busy": 'n=0; while read -r _; do n=$((n + 1)); echo "cpu  $((3 * n)) 0 0 $n 0 0 0 0"; done',
}


def test_a_nodes_cpu_is_read_through_another_replica_when_the_first_has_died():
    target = SimpleNamespace(exec_command=lambda replica: ["sh", "-c", SHELLS[replica.name]])
    deadline = time.monotonic() + 60
    with closing(Nodes(target)) as nodes:
        while nodes.busiest() is None and time.monotonic() < deadline:
            nodes.follow([Replica(name, "node", ready=True) for name in SHELLS])
            time.sleep(0.05)

    assert nodes.busiest() == 0.75
    assert nodes.busiest(end=deadline - 60) is None
