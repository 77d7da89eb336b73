"""Spotlight (d'Eon et al. 2022): soft balls in logit space with the highest mean loss."""

from functools import partial
from itertools import product
from math import ceil, log

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float

from experiments.case import Outputs
from experiments.slicing import Search, Slicing

SLICES, SIZES = 10, (0.005, 0.02, 0.08)
PATIENCE, IMPROVEMENT = 21, 1e-4


@partial(jax.jit, static_argnames="steps")
def focus(
    features: Float[Array, "rows features"],
    losses: Float[Array, " rows"],
    mass: float,
    rate: float,
    steps: int,
) -> Float[Array, " rows"]:
    """Each row's log weight under one spotlight, which a tightening barrier holds to at least `mass`."""
    squares, adam = jnp.sum(features**2, axis=1), optax.scale_by_adam()

    def log_weights(centre: Array, log_precision: Array) -> Array:
        return -jnp.exp(log_precision) * jax.nn.relu(squares - 2 * (features @ centre) + centre @ centre) / 2

    def cost(params: tuple[Array, Array], width: Array) -> Array:
        logs = log_weights(*params)
        barrier = (jax.nn.relu(mass + width - jnp.exp(logs).sum()) / width) ** 2
        return barrier - jax.nn.softmax(logs) @ losses

    def step(state: tuple, width: Array) -> tuple[tuple, None]:
        params, moments, rate, best, stalled = state
        value, gradient = jax.value_and_grad(cost)(params, width)
        direction, moments = adam.update(gradient, moments)
        params = optax.tree.add_scale(params, -rate, direction)
        improved = value < best * (1 - IMPROVEMENT)
        best, stalled = jnp.where(improved, value, best), jnp.where(improved, 0, stalled + 1)
        halve = stalled == PATIENCE
        return (
            params,
            moments,
            jnp.where(halve, rate / 2, rate),
            jnp.where(halve, jnp.inf, best),
            stalled % PATIENCE,
        ), None

    start = (jnp.zeros(features.shape[1]), jnp.array(log(1e-4)))
    widths = jnp.geomspace(len(features) - mass, 0.05 * mass, steps)
    (params, *_), _ = jax.lax.scan(step, (start, adam.init(start), rate, jnp.inf, 0), widths)
    return log_weights(*params)


def spotlights(
    outputs: Outputs, losses: Float[np.ndarray, " rows"], size: float, rate: float, steps: int
) -> Slicing:
    """Successive spotlights, each on the loss that earlier ones left, and holding its top `size` of rows."""
    mass, columns = size * len(losses), []
    for _ in range(SLICES):
        columns.append(np.asarray(focus(outputs.concept_logits, losses, mass, rate, steps)))
        losses = losses * -np.expm1(columns[-1] - columns[-1].max())
    scores = np.stack(columns, axis=1)
    members = scores >= np.sort(scores, axis=0)[-ceil(mass)]
    return Slicing.from_overlapping(members[outputs.errors], scores[outputs.errors])


def search(outputs: Outputs, seed: int, rate: float = 0.01, steps: int = 5000) -> Search:
    """Also tries losses scaled to [0, 1]: large ones overpower the barrier and collapse the spotlight."""
    losses = outputs.losses
    for (name, scale), size in product({"raw": 1.0, "scaled": losses.max()}.items(), SIZES):
        yield f"size {size}, {name} losses", spotlights(outputs, losses / scale, size, rate, steps)


# The setting in the CB-SLICE authors' scripts, which leaves the spotlight almost at its start.
search_briefly = partial(search, rate=1e-3, steps=5)
