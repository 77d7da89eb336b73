"""Runs the tests and times everything, on whichever back end JAX finds, and writes the tables."""

import argparse
import os
import subprocess
import sys
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import jax

from benchmarks import embeddings, interfaces, networks, rules, scale, startup, steps, timing, waits, whole
from benchmarks.page import PAGE, refresh


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("cases", nargs="+", type=Path, help=".npz cases; start-up is timed on the first")
    parser.add_argument("--peers", type=Path, help="a Python that has sliceline and pysubgroup")
    parser.add_argument(
        "--skip", nargs="+", default=[], metavar="PART", help="such as tests, resnet or scale"
    )
    parser.add_argument("--page", type=Path, default=PAGE, help="the page whose tables to refresh")
    options = parser.parse_args()
    # Several processes share an accelerator.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    if "tests" not in options.skip:
        subprocess.run([sys.executable, "-m", "pytest", "-q", "-n", "auto"], check=True, cwd=PAGE.parents[1])

    def comparisons() -> Iterator[timing.Cells]:
        parts = dict.fromkeys([whole.discovery, whole.command], (options.cases,))
        parts |= dict.fromkeys(
            [steps.ectp, steps.ecsa, steps.em, networks.cnn, networks.resnet, embeddings.embeddings], ()
        )
        parts |= {rules.rules: (options.peers,)} if options.peers else {}
        for part, arguments in parts.items():
            if part.__name__ not in options.skip:
                yield from (each.cells() for each in part(*arguments))

    tables: dict[str, tuple[timing.Cells, Callable[[], Iterable[timing.Cells]]]] = {
        "startup": (startup.HEADER, lambda: startup.startup(options.cases)),
        "comparisons": (timing.HEADER, comparisons),
        "interfaces": (interfaces.HEADER, interfaces.interfaces),
        "scale": (scale.HEADER, scale.scale),
        "waits": (waits.HEADER, lambda: waits.waits(options.cases)),
    }
    for name, (header, rows) in tables.items():
        if name not in options.skip:
            refresh(options.page, f"{jax.default_backend()} {name}", header, rows())


if __name__ == "__main__":
    main()
