"""Seeding, proven indexes, and `make compare` on migrations. Exits 1 if a target is missed."""

import sys

from benchmarks.compare import option_parser
from benchmarks.data import gate, indexes, seeding
from benchmarks.stacks import FRAMEWORKS

parser = option_parser(__doc__)
parser.add_argument("--only", choices=("seeding", "indexes", "compare"))
parser.add_argument("--case", default="", help="a regular expression for the planted cases' names")
parser.add_argument("--target", choices=("capacity", "find"), default="capacity")
parser.add_argument("--runs", type=int, default=3, help="of each seeding, and of each comparison")
parser.add_argument("--verbose", action="store_true", help="print each report")
options = parser.parse_args()
met = []
if options.only in (None, "seeding"):
    met += seeding.measure(options.runs)
for framework in options.frameworks or FRAMEWORKS:
    if options.only in (None, "indexes"):
        print(f"{framework}, indexes", flush=True)
        met += indexes.measure(framework, options.case, options.target, options.verbose)
    if options.only in (None, "compare"):
        print(f"{framework}, compare", flush=True)
        met += gate.measure(framework, options.runs, options.verbose)
sys.exit(0 if all(met) else 1)
