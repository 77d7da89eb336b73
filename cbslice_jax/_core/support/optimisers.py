"""Runs any optax optimiser on plain parameters.

Some need the loss as well as its gradient, and `optax.lookahead` needs a fast and a slow copy of the
parameters. The caller holds the fast copy, and the slow one travels in the state.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import optax
from jaxtyping import PyTree, Scalar


class _WithSlow(NamedTuple):
    inner: optax.OptState
    slow: PyTree


def init(optimizer: optax.GradientTransformation, params: PyTree) -> optax.OptState:
    """The optimiser's first state."""
    both = optax.LookaheadParams.init_synced(params)
    if _looks_ahead(optimizer, both):
        return _WithSlow(optimizer.init(both), params)
    return optimizer.init(params)


def update(
    optimizer: optax.GradientTransformation,
    grad: PyTree,
    state: optax.OptState,
    params: PyTree,
    value: Scalar,
    value_fn: Callable[[PyTree], Scalar],
) -> tuple[PyTree, optax.OptState]:
    """The updates to `params` and the next state, given the loss `value_fn` and its `value` and `grad`."""
    step = optax.with_extra_args_support(optimizer).update
    if not isinstance(state, _WithSlow):
        return step(grad, state, params, value=value, grad=grad, value_fn=value_fn)
    both = optax.LookaheadParams(fast=params, slow=state.slow)
    updates, inner = step(grad, state.inner, both, value=value, grad=grad, value_fn=value_fn)
    return updates.fast, _WithSlow(inner, optax.apply_updates(state.slow, updates.slow))


def fitted(params: PyTree, state: optax.OptState) -> PyTree:
    """The parameters to use after training, which for lookahead are the slow ones."""
    return state.slow if isinstance(state, _WithSlow) else params


def _looks_ahead(optimizer: optax.GradientTransformation, both: optax.LookaheadParams) -> bool:
    """An optimiser is a pair of closures, so only its state tells what it is."""

    def is_lookahead(node: object) -> bool:
        return isinstance(node, optax.LookaheadState)

    try:
        state = jax.eval_shape(optimizer.init, both)
    except Exception:  # One that reads the parameters' structure may raise anything at a pair of them.
        return False
    return any(is_lookahead(node) for node in jax.tree.leaves(state, is_leaf=is_lookahead))
