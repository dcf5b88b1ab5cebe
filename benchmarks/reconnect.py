"""What CLIENT_MAX_AGE costs: the default, and a reconnect at nearly every request, beside none."""

from functools import partial

from benchmarks.compare import compare, option_parser
from benchmarks.speed import HELLO
from benchmarks.stacks import generate, ours


def main() -> None:
    parser = option_parser(__doc__)
    parser.add_argument("--runs", type=int, default=3)
    options = parser.parse_args()
    for framework in options.frameworks or ["fastapi"]:
        with generate(framework) as service:
            ages = ("0", "5s", "1ms")
            stacks = {age: partial(ours, service, {"CLIENT_MAX_AGE": age}) for age in ages}
            got = compare(stacks, [HELLO], options.runs, seconds=6)
        for age in ages[1:]:
            ratio = got[HELLO, age].rate / got[HELLO, "0"].rate
            print(f"{framework}, {age}: {ratio:.2f} times the req/s with no limit")


if __name__ == "__main__":
    main()
