"""`discover` as a chain of stages, which run as one program or are compiled side by side."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int, PRNGKeyArray, PyTree

from cbslice_jax.core.change import num_classes
from cbslice_jax.core.config import Recipe
from cbslice_jax.core.data import Data, Rows
from cbslice_jax.core.form.default import FormFromBehaviour
from cbslice_jax.core.form.fit import Fit
from cbslice_jax.core.heads import BaseHead
from cbslice_jax.core.members import Members
from cbslice_jax.core.select import Selection
from cbslice_jax.core.slices import Slices
from cbslice_jax.core.support.compiling import Stages
from cbslice_jax.core.support.numerics import full_precision
from cbslice_jax.core.support.padding import pad_rows, padded_size
from cbslice_jax.core.support.sharding import ONE_DEVICE, Devices, per_device

SMALL = 2**20
"""Up to this many values, for every 64 classes, optimising a stage takes far longer than it saves."""


class Problem(NamedTuple):
    """The arrays of `discover`, with those of `Rows.checked` as `rows`. `given` slices skip step 2."""

    key: PRNGKeyArray
    head: BaseHead
    rows: tuple[Any, ...]
    context: PyTree
    mask: Any
    given: Any = None

    def padded(self) -> "Problem":
        """On the device, or each stage would make its own copy."""
        size = padded_size(length := len(self.rows[0]))
        mask = np.pad(np.ones(length, bool) if self.mask is None else np.bool_(self.mask), (0, size - length))
        rows, context, given = pad_rows((self.rows, self.context, self.given), size)
        return jax.device_put(Problem(self.key, self.head, rows, context, mask, given))


class Progress(NamedTuple):
    """What one stage hands to the next."""

    data: Data
    selection: Selection
    rules: Int[Array, "rules places"] | None = None
    fit: Fit | None = None

    def data_of(self, problem: Problem) -> Data:
        return self.data.with_rows(Rows.checked(*problem.rows), problem.context)


@full_precision
def _select(problem: Problem, *, recipe: Recipe, devices: Devices = ONE_DEVICE, **_: Any) -> Progress:
    rows = Rows.checked(*problem.rows)
    mask = jnp.ones_like(rows.labels, bool) if problem.mask is None else problem.mask.astype(bool)
    data = Data.screened(devices, problem.head, rows, problem.context, mask, predict=problem.rows[3] is None)
    return Progress(data.without_rows(), recipe.select(data))


@full_precision
def _search(problem: Problem, progress: Progress, *, recipe: Recipe, **_: Any) -> Progress:
    if problem.given is not None or type(recipe.form) is not FormFromBehaviour:
        return progress
    return progress._replace(rules=recipe.form.find_rules(progress.data_of(problem)))


@full_precision
def _form(problem: Problem, progress: Progress, *, recipe: Recipe, **_: Any) -> Progress:
    if problem.given is not None:
        return progress
    data, found = progress.data_of(problem), () if progress.rules is None else (progress.rules,)
    return progress._replace(fit=recipe.form(problem.key, data, progress.selection, *found))


@full_precision
def _explain_and_rank(problem: Problem, progress: Progress, *, recipe: Recipe, num_given: int = 0) -> Slices:
    data, (_, selection, _, fit) = progress.data_of(problem), progress
    members = Members.of(data, selection, fit and fit.model, problem.given, num_given)
    explanation = recipe.explain(data, members)
    return Slices.ranked(data, fit, members, explanation, recipe.rank(data, members, explanation))


def stages(problem: Problem, recipe: Recipe) -> Stages:
    """`run` in parts, for one device. Optimising pays only for those whose work is large."""
    logits = problem.rows[0]
    is_large = logits.size * (1 + num_classes(problem.head, logits, problem.context) // 64) > SMALL
    is_brief = isinstance(recipe.form, FormFromBehaviour) and recipe.form.is_brief
    return {_select: is_large, _search: True, _form: not is_brief, _explain_and_rank: is_large}


@functools.partial(jax.jit, static_argnames=("recipe", "num_given"))
def run(problem: Problem, *, recipe: Recipe, num_given: int = 0) -> Slices:
    """All stages, on each device's own rows."""

    def on_device(devices: Devices, shared: tuple[Any, ...], local: tuple[Any, ...]) -> tuple[Any, Any]:
        own = Problem(*shared, *local)
        progress = _select(own, recipe=recipe, devices=devices)
        for stage in (_search, _form):
            progress = stage(own, progress, recipe=recipe)
        slices = _explain_and_rank(own, progress, recipe=recipe, num_given=num_given)
        return slices[:3], slices[3:]

    per_row, common = per_device(on_device, problem[:2], problem[2:])
    return Slices(*per_row, *common)
