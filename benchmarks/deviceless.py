"""Compiles for a GPU without having one, which shows what is slow to compile or takes too much memory.

Needs `jax[cuda12]`, and XLA's description of the card, such as `h100_sxm.txtpb` from openxla/xla.
"""

import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import jax
import numpy as np
from jax.experimental import topologies

import cbslice_jax as cb
from benchmarks.page import PAGE, refresh
from benchmarks.timing import Cells

HEADER = "Work", "Compiling, s", "Scratch memory, MB"
MANY = 1_000_000


def compiled(description: str) -> Iterator[Cells]:
    topology = topologies.get_topology_desc(platform="cuda", target_config=description, topology="1x1x1")
    sharding = jax.NamedSharding(jax.sharding.Mesh(topology.devices, "card"), jax.P())

    def blank(*shape: int, dtype: Any = np.float32) -> Any:
        return jax.ShapeDtypeStruct(shape, dtype, sharding=sharding)

    logits, hard = (cb.LinearHead(blank(112, 200), inputs=inputs) for inputs in ("logits", "hard"))
    mlp = cb.MLPHead(blank(112, 256), None, blank(256, 200), None, inputs="probs")
    key, mixture = blank(dtype=jax.random.key(0).dtype), cb.Mixture(blank(20), blank(20, 32), blank(20, 32))
    for rows in (3000, MANY):
        values = blank(rows, 112)
        works = {
            "ECTP, linear on logits": (cb.ectp, logits, values),
            "ECTP, linear on hard": (cb.ectp, hard, values),
            "ECTP, MLP head": (cb.ectp, mlp, values),
            "ECSA": (cb.ecsa, mixture, blank(rows, 32)),
            "`discover`": (cb.discover, key, logits, values, values, blank(rows, dtype=np.int32)),
        }
        for name, (function, *arguments) in works.items():
            with mock.patch("jax.default_backend", lambda: "gpu"):
                lowered, start = jax.jit(function).lower(*arguments), time.perf_counter()
            memory = lowered.compile().memory_analysis().temp_size_in_bytes
            yield f"{name}, {rows:,} rows", f"{time.perf_counter() - start:.1f}", f"{memory / 1e6:,.0f}"


if __name__ == "__main__":
    jax.config.update("jax_platforms", "cpu")
    refresh(PAGE, "deviceless", HEADER, compiled(Path(sys.argv[1]).read_text(encoding="utf-8")))
