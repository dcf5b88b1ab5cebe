"""A scenario's capacity beside its log's, and large descriptions. Exits 1 if a target is missed."""

import argparse
import sys

from benchmarks.scenario import capacity, size

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--only", choices=("capacity", "size"))
only = parser.parse_args().only
met = [] if only == "capacity" else size.measure()
met += [] if only == "size" else capacity.measure()
sys.exit(0 if all(met) else 1)
