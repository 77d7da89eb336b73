"""Counts branches, and turns of loops with a traced bound: at each, an accelerator waits for the host."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any
from unittest import mock

import jax
import numpy as np
from jax import lax

import cbslice_jax as cb
from benchmarks.timing import Cells

HEADER = "Case", "Errors", "Waits, default", "Waits, `Config.paper()`"


def count_waits(*arguments: Any, config: cb.Config) -> int:
    """Traces `discover` as for an accelerator, whichever back end runs it."""
    turns, while_loop, fori_loop, cond = [], lax.while_loop, lax.fori_loop, lax.cond

    def counted_while(goes_on: Any, body: Any, start: Any) -> Any:
        return while_loop(
            goes_on, lambda state: jax.debug.callback(lambda: turns.append(1)) or body(state), start
        )

    def counted_fori(low: Any, high: Any, body: Any, start: Any) -> Any:
        if isinstance(high, jax.core.Tracer):
            jax.debug.callback(turns.append, high - low)
        return fori_loop(low, high, body, start)

    def counted_cond(*arguments: Any) -> Any:
        jax.debug.callback(lambda: turns.append(1))
        return cond(*arguments)

    jax.clear_caches()
    with (
        mock.patch.multiple(lax, while_loop=counted_while, fori_loop=counted_fori, cond=counted_cond),
        mock.patch("jax.default_backend", lambda: "gpu"),
    ):
        jax.block_until_ready(jax.jit(cb.discover)(jax.random.key(0), *arguments, config=config))
    jax.effects_barrier()
    jax.clear_caches()
    return int(sum(turns))


def waits(cases: Sequence[Path]) -> Iterator[Cells]:
    loaded = {path.stem: dict(np.load(path)) for path in cases}
    errors = {name: int((case["labels"] != case["predictions"]).sum()) for name, case in loaded.items()}
    for name in dict.fromkeys([min(errors, key=errors.__getitem__), max(errors, key=errors.__getitem__)]):
        case = loaded[name]
        head = cb.LinearHead(case["head_weight"], case["head_bias"], inputs=str(case["head_inputs"]))
        arguments = head, case["concept_logits"], case["concepts"], case["labels"]
        counts = (count_waits(*arguments, config=config) for config in (cb.Config(), cb.Config.paper()))
        yield f"`{name}`", f"{errors[name]:,}", *map(str, counts)
