"""The diagnosis and `make compare`, on faults that we planted. Exits 1 if a target is missed."""

import sys
from collections import Counter

from benchmarks.compare import option_parser
from benchmarks.diagnosis import causes, regressions, spy
from benchmarks.stacks import FRAMEWORKS

parser = option_parser(__doc__)
parser.add_argument("--only", choices=("causes", "py-spy", "compare"))
parser.add_argument("--fault", default="", help="a regular expression for the faults' names")
parser.add_argument("--command", choices=causes.COMMANDS, default="check")
parser.add_argument("--verbose", action="store_true", help="print each report")
parser.add_argument(
    "--runs", type=int, default=5, help="comparisons of the changes, each framework"
)
options = parser.parse_args()
met = []
compared: Counter[str] = Counter()
for suite in [options.only] if options.only else ["causes", "py-spy", "compare"]:
    for framework in options.frameworks or FRAMEWORKS:
        print(f"{framework}, {suite}", flush=True)
        if suite == "causes":
            met += causes.measure(framework, options.fault, options.command, options.verbose)
        elif suite == "py-spy":
            met += spy.measure(framework)
        else:
            compared += regressions.count(framework, options.runs, options.verbose)
if compared:
    met += regressions.verdicts(compared)
sys.exit(0 if all(met) else 1)
