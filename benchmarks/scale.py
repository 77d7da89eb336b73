"""`audit` and its page on many rows, each size in a new process. Needs Linux."""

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
SIZES = (10**5, 112, 200), (10**6, 112, 200), (10**6, 16, 20), (10**7, 16, 20)


def scale() -> Iterator[Cells]:
    for size in SIZES:
        yield "{:,} × {}, {}".format(*size), *python("-m", "benchmarks.scale", *size).split()


if __name__ == "__main__":
    data, start = outputs(*map(int, sys.argv[1:])), time.perf_counter()
    cb.audit(jax.random.key(0), **data).to_html()
    # getrusage would report the peak of the process that started this one, if that was higher.
    kibibytes = Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[:1] or ["nan"]
    print(f"{time.perf_counter() - start:.1f} {float(kibibytes[0]) * 1024 / 1e9:.2f}")
