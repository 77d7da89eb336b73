"""The default's model of the errors: a mixture over how their logits depart from those of correct rows."""

from typing import NamedTuple, Self

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from cbslice_jax.core.data import Rows
from cbslice_jax.core.form.mixture import Mixture
from cbslice_jax.core.form.reference import Departure, Reference
from cbslice_jax.core.rules.rules import NOT_GIVEN, Rules
from cbslice_jax.core.support.blocks import take
from cbslice_jax.core.support.numerics import IMPOSSIBLE


def mean_square(vectors: Float[Array, "*rows d"]) -> Float[Array, "*rows 1"]:
    return (vectors**2).mean(-1, keepdims=True) + 1e-12


def geometric_mean(values: Float[Array, "rows 1"], shares: Float[Array, " rows"]) -> Float[Array, " 1"]:
    return jnp.exp(shares @ jnp.log(values))


class View(NamedTuple):
    """Takes a departure to the mixture's coordinates: its signature's main axes, and its blend."""

    axes: Float[Array, "selected axes"]
    blend_centre: Float[Array, " 2"]
    blend_scale: Float[Array, " 2"]

    @classmethod
    def of(cls, errors: Departure, shares: Float[Array, " rows"], axes: int, blend_weight: float) -> Self:
        signatures = errors.signature
        directions = jnp.eye(signatures.shape[1], dtype=signatures.dtype)
        if len(directions) > axes:
            scatter = (signatures.T * (shares / mean_square(signatures)[:, 0])) @ signatures
            directions = jnp.linalg.eigh(scatter, symmetrize_input=False)[1][:, -axes:]
        directions /= jnp.sqrt(geometric_mean(mean_square(signatures @ directions), shares))
        centre = shares @ errors.blend
        return cls(directions, centre, blend_weight / jnp.sqrt(shares @ (errors.blend - centre) ** 2 + 1e-6))

    def parts(self, departure: Departure) -> tuple[Float[Array, "*rows axes"], Float[Array, "*rows 2"]]:
        return departure.signature @ self.axes, (departure.blend - self.blend_centre) * self.blend_scale

    def __call__(self, departure: Departure) -> Float[Array, "*rows features"]:
        signature, blend = self.parts(departure)
        # The root of a signature's length has light tails, and keeps mild and severe cases together.
        return jnp.concatenate([signature * mean_square(signature) ** -0.25, blend], -1)


class Prior(NamedTuple):
    """What a row's label, prediction and facts add to its log-probability of each component."""

    by_label: Float[Array, "classes components"]
    by_prediction: Float[Array, "classes components"]
    rules: Rules

    def given(self, rows: Rows, meets: Bool[Array, "*rows components"]) -> Float[Array, "*rows components"]:
        odds = take(self.by_label, rows.labels) + take(self.by_prediction, rows.predictions)
        return jnp.where(meets, odds, IMPOSSIBLE)


class Behaviour(NamedTuple):
    """A component is a failing rule, a pattern in the logits, or the background of scattered errors.

    Attributes:
      metric: takes the spread within components to a sphere.
      component: each slice's component; −1 for an unused slice. The other components hold no slice.
      rule_numbers: the components' rules, as numbers of conditions.
      coherence: the mean cosine between the departures of two of a component's errors.
      needs_annotations: whether every error that it was fitted to had some.
    """

    reference: Reference
    view: View
    metric: Float[Array, "features features"]
    mixture: Mixture
    prior: Prior
    component: Int[Array, " slices"]
    rule_numbers: Int[Array, "components places"]
    coherence: Float[Array, " components"]
    needs_annotations: Bool[Array, ""]

    def features(self, narrowed: Rows) -> Float[Array, "*rows features"]:
        return self.view(self.reference.departure(narrowed)) @ self.metric

    def applies(self, row: Rows) -> Bool[Array, ""]:
        """Whether as much is known of a row as of those that it was fitted to."""
        is_blank = jnp.isnan(row.concepts).all() & self.needs_annotations
        if row.metadata is not None:
            is_blank |= (row.metadata == NOT_GIVEN).all() & (
                self.prior.rules.concept >= len(row.concepts)
            ).any()
        return (row.labels >= 0) & (row.predictions >= 0) & ~is_blank
