"""Run benchmarks by name. Each checks that its answers agree with the peer's, and prints Markdown tables."""

import argparse
from importlib import import_module

from benchmarks.common import JUDGED, table

SPEED = ["whole_run", "readers", "transport", "pam", "mixtures", "genes", "mixed", "methods", "scaling", "kernels"]
SPEED += ["prediction", "subpopulations", "spatial", "released", "largest"]
OTHERS = ["memory", "report", "libraries", "sweep", "calibration", "controls", "gene_controls", "stability", "quality"]

if __name__ == "__main__":
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"default: {' '.join(SPEED)}; also {' '.join(OTHERS)}")
    parser.add_argument("--quick", action="store_true", help="smaller sizes, about ten minutes in all")
    arguments = parser.parse_args()
    for name in set(arguments.names) - {*SPEED, *OTHERS}:
        parser.error(f"there is no benchmark {name!r}")
    for name in arguments.names or SPEED:
        import_module(f"benchmarks.{name}").run(arguments.quick)
    missed = [each for each in JUDGED if not each[-1].is_met]
    if missed:
        table("Missed targets", ["Table", "Row", "Figure (target)"], [list(map(str, each)) for each in missed])
    if JUDGED:
        print(f"\n{len(JUDGED) - len(missed)} of {len(JUDGED)} figures meet their target.")
