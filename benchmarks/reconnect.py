"""What CLIENT_MAX_AGE costs: the default, and a reconnect at nearly every request, beside none."""

from functools import partial

from benchmarks.compare import compare, judge
from benchmarks.stacks import generate, ours
from benchmarks.wrk import HELLO


def measure(framework: str, runs: int, seconds: int) -> list[bool]:
    ages = ("0", "5s", "1ms")
    with generate(framework) as service:
        stacks = {age: partial(ours, service, {"CLIENT_MAX_AGE": age}) for age in ages}
        got = compare(stacks, [HELLO], runs, seconds)
    for age in ages[1:]:
        print(f"  {age}: {got[HELLO, age].rate / got[HELLO, '0'].rate:.2f} times the req/s of none")
    errors = sum(summary.errors for summary in got.values())
    return [judge(f"{errors} errors (none)", errors == 0)]
