"""Waits in a new process, in units of the time that JAX takes to start."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.timing import Cells, measure

HEADER = "Wait", "Seconds", "In starts of JAX"
REPEATS = 1
IN_PYTHON = """
import sys, time, jax, numpy as np, cbslice_jax as cb
case = dict(np.load(sys.argv[1]))
head = cb.LinearHead(case["head_weight"], case["head_bias"], inputs=str(case["head_inputs"]))
key, function = jax.random.key(0), eval(sys.argv[2])
for rows in (slice(None), slice(None), slice(-7))[: int(sys.argv[3])]:
    arrays = [case[name][rows] for name in ("concept_logits", "concepts", "labels")]
    start = time.perf_counter()
    jax.block_until_ready(function(key, head, *arrays))
    print(time.perf_counter() - start, end=" ")
"""


def python(*arguments: object, cache: str = "") -> str:
    command, environment = [sys.executable, *map(str, arguments)], os.environ | {"XDG_CACHE_HOME": cache}
    return subprocess.run(command, check=True, capture_output=True, text=True, env=environment).stdout


def command_seconds(*arguments: object, repeats: int = 1) -> tuple[float, float]:
    """`cbslice` with an empty cache, and then again: each the best of `repeats`."""
    pairs = []
    for _ in range(repeats):
        with tempfile.TemporaryDirectory() as scratch:
            line = "-m", "cbslice_jax.cli", *arguments, "--out", f"{scratch}/out"
            pairs.append(measure(partial(python, *line, cache=scratch), repeats=1)[:2])
    return tuple(np.min(pairs, axis=0))


def startup(cases: Sequence[Path]) -> Iterator[Cells]:
    path = cases[0]
    unit = measure(lambda: python("-c", "import jax; jax.numpy.zeros(1) + 1"), repeats=5, budget=10).best
    waits = {"Starting JAX": unit}
    waits["`cbslice discover`, empty cache"], waits["The same again"] = command_seconds(
        "discover", path, repeats=REPEATS
    )
    for name, calls in (("jax.jit(cb.discover)", 2), ("cb.discover", 3), ("cb.audit", 3)):
        seconds = np.loadtxt([python("-c", IN_PYTHON, path, name, calls) for _ in range(REPEATS)], ndmin=2)
        names = f"The first `{name}`", f"`{name}` again", f"`{name}` with 7 rows fewer"
        waits |= dict(zip(names, seconds.min(0), strict=False))
    for wait, seconds in waits.items():
        yield wait, f"{seconds:.2f}", f"{seconds / unit:.2f}"
