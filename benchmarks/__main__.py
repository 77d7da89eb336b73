"""Times everything in one run, and prints Markdown tables."""

import argparse
import functools
import subprocess
import sys
from pathlib import Path

from benchmarks import networks, steps, whole
from benchmarks.timing import HEADER

SCALE_HEADER = "| Rows | Errors | Seconds | Peak memory, GB | Page, MB |\n|--:|--:|--:|--:|--:|"


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument(
        "cases", nargs="*", type=Path, help=".npz cases for whole discovery; without them it is left out"
    )
    parser.add_argument(
        "--only", nargs="+", choices=["discovery", "command", "ectp", "ecsa", "em", "cnn", "resnet", "scale"]
    )
    options = parser.parse_args()

    on_cases = (whole.discovery, whole.command) if options.cases else ()
    parts = {part.__name__: functools.partial(part, options.cases) for part in on_cases}
    parts |= {
        part.__name__: part for part in (steps.ectp, steps.ecsa, steps.em, networks.cnn, networks.resnet)
    }
    wanted = options.only or [*parts, "scale"]
    print(HEADER)
    for name, part in parts.items():
        for comparison in part() if name in wanted else ():
            print(comparison.row(), flush=True)
    if "scale" in wanted:
        print(f"\n{SCALE_HEADER}", flush=True)
        for rows in (100_000, 1_000_000):
            subprocess.run([sys.executable, "-m", "benchmarks.scale", str(rows)], check=True)


if __name__ == "__main__":
    main()
