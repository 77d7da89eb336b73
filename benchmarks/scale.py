"""`audit` and `repair` on large inputs, each size in a new process. Needs Linux."""

import sys
import time
from collections.abc import Iterator
from pathlib import Path

import jax

import cbslice_jax as cb
from benchmarks.startup import python
from benchmarks.synthetic import outputs
from benchmarks.timing import Cells

HEADER = "Rows × concepts, classes", "Seconds", "Peak host memory, GB"
SIZES = (
    ("audit", 10**5, 112, 200),
    ("audit", 10**6, 112, 200),
    ("audit", 30_000, 1120, 200),
    ("repair", 30_000, 112, 2000),
)


def scale() -> Iterator[Cells]:
    for size in SIZES:
        yield "`{}`, {:,} × {}, {:,}".format(*size), *python("-m", "benchmarks.scale", *size).split()


if __name__ == "__main__":
    data, start = outputs(*map(int, sys.argv[2:])), time.perf_counter()
    if sys.argv[1] == "audit":
        cb.audit(jax.random.key(0), **data).to_html()
    else:
        cb.repair(jax.random.key(0), **data).comparison.to_html()
    # getrusage would report the peak of the process that started this one, if that was higher.
    kibibytes = Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[:1] or ["nan"]
    print(f"{time.perf_counter() - start:.1f} {float(kibibytes[0]) * 1024 / 1e9:.2f}")
