"""The search for failing rules, on its own."""

import jax
import jax.numpy as jnp
from jaxtyping import ArrayLike, Bool, Int

from cbslice_jax._core.rules.failing import FailingRules
from cbslice_jax._core.rules.rules import Rules
from cbslice_jax._core.rules.search import Conditions, conditions_met
from cbslice_jax._core.sample import SAMPLED_ERRORS
from cbslice_jax._core.support.blocks import choose
from cbslice_jax._core.support.numerics import full_precision
from cbslice_jax._core.support.sharding import Devices, per_device


@jax.jit(static_argnames=("num_classes", "num_concepts", "max_rules", "search"))
@full_precision
def find_rules(
    facts: Int[ArrayLike, "rows facts"],
    labels: Int[ArrayLike, " rows"],
    errors: Bool[ArrayLike, " rows"],
    *,
    num_classes: int,
    mask: Bool[ArrayLike, " rows"] | None = None,
    num_concepts: int | None = None,
    max_rules: int = 32,
    search: FailingRules = FailingRules(),
) -> Rules:
    """Short rules whose rows are errors much more often than the others, by the search that `discover` runs.

    Composes with `jit` and `vmap`, and rows that are sharded stay sharded.

    Args:
      facts: 1 where a fact holds, 0 where it does not, and −1 where that is unknown.
      labels: class indices below `num_classes`.
      errors: the rows to explain. Any flag will do, such as "changed between two models".
      mask: false for padding rows.
      num_concepts: how many of the first facts are concepts, which cost less to name. By default all are.
      max_rules: the length of the result. The rules are in the order found, followed by empty ones.
      search: the settings.

    >>> facts = jnp.arange(400)[:, None] >> jnp.arange(4) & 1
    >>> rules = find_rules(facts, jnp.zeros(400, int), facts[:, 1] * facts[:, 3], num_classes=2)
    >>> sorted(rules.concept[0].tolist())
    [-1, -1, 1, 3]
    """
    if jnp.ndim(facts) != 2 or {jnp.shape(labels), jnp.shape(errors)} != {jnp.shape(facts)[:1]}:
        raise ValueError("`facts` must have shape (rows, facts), and `labels` and `errors` shape (rows,).")
    concepts = jnp.shape(facts)[1] if num_concepts is None else num_concepts

    def on_device(devices: Devices, _: None, rows: tuple) -> tuple[None, Rules]:
        facts, labels, errors, mask = rows
        chosen, capacity = choose(errors & mask), min(len(labels) * devices.size, SAMPLED_ERRORS)
        conditions = Conditions.of(facts, labels, concepts, num_classes, mask, chosen, devices)
        (facts, labels), size = devices.sample((facts, labels), chosen, capacity)
        errors_meet = conditions_met(facts, labels, num_classes) & (jnp.arange(capacity) < size)[:, None]
        return None, conditions.rules(search(conditions, errors_meet, max_rules))

    if jnp.shape(facts)[1] == 0:  # One unknown fact leaves rules on the label alone.
        facts = jnp.full_like(labels, -1, jnp.int8)[:, None]
    mask = jnp.ones_like(errors, bool) if mask is None else jnp.asarray(mask, bool)
    rows = jnp.asarray(facts, jnp.int8), jnp.asarray(labels, jnp.int32), jnp.asarray(errors, bool), mask
    return per_device(on_device, None, rows)[1]
