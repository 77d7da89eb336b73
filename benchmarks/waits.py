"""Counts branches, and turns of loops with a traced bound: at each, an accelerator waits for the host."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any
from unittest import mock

import jax
from jax import lax

import cbslice_jax as cb
from benchmarks.timing import Cells
from experiments.case import Case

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
    loaded = {path.stem: Case.load(path).outputs for path in cases}
    by_errors = sorted(loaded, key=lambda name: loaded[name].errors.sum())
    for name in dict.fromkeys([by_errors[0], by_errors[-1]]):
        case = loaded[name]
        arguments = case.head, case.concept_logits, case.concepts, case.labels
        counts = (count_waits(*arguments, config=config) for config in (cb.Config(), cb.Config.paper()))
        yield f"`{name}`", f"{case.errors.sum():,}", *map(str, counts)
