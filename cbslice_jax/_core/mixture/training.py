"""Minimises a loss over batches of errors, with optax."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import lax
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, PyTree

from cbslice_jax._core.mixture.loss import Auxiliary, AuxiliaryHead, Losses
from cbslice_jax._core.support import optimisers
from cbslice_jax._core.support.blocks import blocks_for, num_rows, on_cpu, take

SORTED_LENGTHS = (256, 512, 1024, 2048)
STEPS_BETWEEN_WAITS = 64
"""An accelerator waits for the host at each turn of a loop with a traced bound, so turns are long."""


class Parameters(NamedTuple):
    """What the optimiser moves. Each way of forming slices says how these make a mixture."""

    weights: Float[Array, " slices"]
    means: Float[Array, "slices concepts"]
    spreads: Float[Array, "slices concepts"]
    heads: dict[str, AuxiliaryHead]


Objective = Callable[[Parameters, Any, Bool[Array, " batch"]], Losses]
"""The losses on a batch of examples, of which only some count."""


def shuffle(key: PRNGKeyArray, capacity: int, count: Int[Array, ""]) -> Int[Array, " capacity"]:
    """The first `count` indices in random order, followed by the others."""

    def sort_first(length: int) -> Int[Array, " capacity"]:
        draws = jnp.where(jnp.arange(length) < count, jax.random.uniform(key, (length,)), 2)
        return jnp.arange(capacity, dtype=jnp.int32).at[:length].set(jnp.argsort(draws).astype(jnp.int32))

    # A CPU sorts slowly, and an accelerator would wait for the choice.
    lengths = [length for length in SORTED_LENGTHS if length < capacity and on_cpu()] + [capacity]
    choice = (count > jnp.array(lengths[:-1], jnp.int32)).sum()
    return lax.switch(choice, [functools.partial(sort_first, length) for length in lengths])


@dataclasses.dataclass(frozen=True, kw_only=True)
class Training:
    """Gradient steps on the CB-SLICE loss.

    Attributes:
      auxiliary: what the auxiliary heads predict.
      aux_weight: the paper's λ.
      epochs: passes of the optimiser.
      batch_size: errors in each step.
      batches_per_epoch: an epoch is this many batches of evenly spaced errors; `None` is one shuffled pass.
      optimizer: any optax optimiser, in place of the step's own.
    """

    auxiliary: tuple[Auxiliary, ...] = ("true", "predicted")
    aux_weight: float = 10.0
    epochs: int = 8
    batch_size: int = 64
    batches_per_epoch: int | None = 4
    optimizer: optax.GradientTransformation | None = None

    def batches(self, count: Int[Array, ""]) -> Any:
        return self.batches_per_epoch or blocks_for(count, self.batch_size)

    def __call__(
        self,
        key: PRNGKeyArray,
        start: Parameters,
        objective: Objective,
        examples: PyTree,
        count: Int[Array, ""],
        default: optax.GradientTransformation,
    ) -> tuple[Parameters, Losses, Bool[Array, ""]]:
        """Optimises on the first `count` examples. An epoch that ends in NaN or infinity is undone.

        Returns:
          The parameters, each epoch's mean losses, and whether any epoch was undone.
        """
        size, batches = self.batch_size, self.batches(count)
        # One flat vector makes the default's update a single kernel. Other optimisers may read the structure.
        flat: Any
        unravel: Callable[[Any], Any]
        flat, unravel = ravel_pytree(start) if self.optimizer is None else (start, lambda tree: tree)
        optimizer = self.optimizer or default

        def epoch(before: tuple[Any, Any], number: Int[Array, ""]) -> tuple[Any, tuple[Losses, Array]]:
            order, length = self._order(key, number, num_rows(examples), count)

            def step(index: Int[Array, ""], carry: tuple[Any, Losses]) -> tuple[Any, Losses]:
                ((flat, state), means), places = carry, index * size + jnp.arange(size)
                batch = take(examples, take(order, places))

                def total(flat: Any) -> tuple[Float[Array, ""], Losses]:
                    losses = objective(unravel(flat), batch, places < length)
                    return losses.total, losses

                (value, losses), grad = jax.value_and_grad(total, has_aux=True)(flat)
                updates, state = optimisers.update(
                    optimizer, grad, state, flat, value, lambda flat: total(flat)[0]
                )
                means = jax.tree.map(lambda mean, term: mean + term / batches, means, losses)
                return (optax.apply_updates(flat, updates), state), means

            zero = jnp.zeros((), start.means.dtype)
            after, means = _repeat(
                batches, step, (before, Losses(zero, zero, dict.fromkeys(self.auxiliary, zero)))
            )
            is_finite = jnp.isfinite(means.total + optax.tree.norm(after[0]))
            return _choose(is_finite, after, before), (jax.tree.map(jnp.nan_to_num, means), is_finite)

        first = flat, optimisers.init(optimizer, flat)
        (flat, state), records = lax.scan(epoch, first, jnp.arange(self.epochs))
        history, is_finite = records
        return unravel(optimisers.fitted(flat, state)), history, ~is_finite.all() & (count > 0)

    def _order(self, key: PRNGKeyArray, epoch: Array, capacity: int, count: Array) -> tuple[Array, Any]:
        if self.batches_per_epoch is None:
            return shuffle(jax.random.fold_in(key, epoch), capacity, count), count
        # Every batch spans all the errors, and each epoch shifts a little along them.
        length = self.batches_per_epoch * self.batch_size
        places = jnp.arange(length, dtype=jnp.float32).reshape(self.batch_size, -1).T.ravel()
        return ((places + (epoch + 0.5) / self.epochs) * (count / length)).astype(jnp.int32), length


def _choose(condition: Bool[Array, ""], if_so: PyTree, otherwise: PyTree) -> PyTree:
    return jax.tree.map(functools.partial(jnp.where, condition), if_so, otherwise)


def _repeat(times: Any, step: Callable[[Array, Any], Any], state: PyTree) -> PyTree:
    """`lax.fori_loop(0, times, step, state)`, in few turns where each costs a wait."""
    if isinstance(times, int) or on_cpu():
        return lax.fori_loop(0, times, step, state)

    def turn(number: Int[Array, ""], state: PyTree) -> PyTree:
        def guarded(offset: Int[Array, ""], state: PyTree) -> PyTree:
            index = number * STEPS_BETWEEN_WAITS + offset
            return _choose(index < times, step(index, state), state)

        return lax.fori_loop(0, STEPS_BETWEEN_WAITS, guarded, state)

    return lax.fori_loop(0, blocks_for(times, STEPS_BETWEEN_WAITS), turn, state)
