"""The default's model of the errors: the paper's mixture, over the view, with rules that keep their rows."""

import math
from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from cbslice_jax._core.mixture.density import Mixture
from cbslice_jax._core.patterns.grip import NO_GRIP, SPECIFIC
from cbslice_jax._core.patterns.view import View
from cbslice_jax._core.rows import Rows
from cbslice_jax._core.rules.rules import NOT_GIVEN, Rules
from cbslice_jax._core.rules.slips import odds_of_meeting
from cbslice_jax._core.support.numerics import IMPOSSIBLE


def log_joint(
    mixture: Mixture, features: Float[Array, "*rows features"], known: Bool[Array, " features"]
) -> tuple[Float[Array, "*rows components"], Float[Array, "*rows components"]]:
    """log p(component, the known features), and their mean squared distance in standard deviations."""
    precision, weights = 1 / mixture.variances, known.astype(features.dtype)
    features = features * weights
    distances = features**2 @ precision.T - 2 * features @ (mixture.means * precision).T
    distances += (mixture.means**2 * precision) @ weights
    volumes = jnp.log(2 * math.pi * mixture.variances) @ weights
    return mixture.log_weights - (distances + volumes) / 2, distances / weights.sum()


class Behaviour(NamedTuple):
    """A component for each slice, and last the background of scattered errors.

    The first rule that an error meets takes the place of the background for it, and competes with the
    patterns whose grip is at least its own.

    Attributes:
      rules: each slice's, or an empty one for a pattern.
      precedence: the order in which the rules were found.
      grip: how firmly each slice holds its errors.
      slips: for each condition of a rule, the odds that its annotation is wrong.
      needs_annotations: whether every error that it was fitted to had some.
    """

    view: View
    mixture: Mixture
    rules: Rules
    precedence: Int[Array, " slices"]
    grip: Float[Array, " slices"]
    slips: Float[Array, "slices conditions"]
    needs_annotations: Bool[Array, ""]

    def scores(
        self, row: Rows, narrowed: Rows
    ) -> tuple[Float[Array, " slices+1"], Float[Array, " slices+1"]]:
        """A row's unnormalised log-posterior, and its distance from each component."""
        is_complete, has_rule = self._is_complete(row), ~self.rules.is_empty
        scores, distances = log_joint(self.mixture, self.view(narrowed), self.view.known(is_complete))
        meets = self.rules.matches(row.facts, row.labels) & has_rule
        may_meet = self.rules.matches(row.facts, row.labels, if_unknown=~is_complete)

        is_first = meets & (self.precedence == self.precedence.min(where=meets, initial=len(meets)))
        grip = self.grip.max(where=is_first, initial=NO_GRIP)
        odds = jnp.where(may_meet, 1, odds_of_meeting(self.rules, self.slips, row.facts, row.labels))
        is_open = jnp.where(has_rule, (odds > 0) & ~meets & (grip < SPECIFIC), self.grip >= grip)
        prior = jnp.log(jnp.where(has_rule & is_open, odds, 1)).astype(scores.dtype)
        rivals, background = jnp.where(is_open, scores[:-1] + prior, IMPOSSIBLE), scores[-1]
        own = scores[:-1].max(where=is_first, initial=IMPOSSIBLE)
        own = jnp.where(grip >= SPECIFIC, jnp.logaddexp(own, background), background)
        unclaimed = jnp.where(is_first.any(), IMPOSSIBLE, background)
        return jnp.append(jnp.where(is_first, own, rivals), unclaimed), distances

    def _is_complete(self, row: Rows) -> Bool[Array, ""]:
        """Whether as much is known of a row as of those that it was fitted to."""
        is_blank = jnp.isnan(row.concepts).all() & self.needs_annotations
        if row.metadata is not None:
            is_blank |= (row.metadata == NOT_GIVEN).all() & (self.rules.concept >= len(row.concepts)).any()
        return (row.labels >= 0) & (row.predictions >= 0) & ~is_blank
