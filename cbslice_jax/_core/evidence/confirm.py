"""The step that says whether each slice is more than chance."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from cbslice_jax._core.data import Data
from cbslice_jax._core.evidence.pattern_test import test_patterns
from cbslice_jax._core.evidence.rule_test import SIGNIFICANCE, test_rules
from cbslice_jax._core.explain import Confirmation, Explanation
from cbslice_jax._core.members import Members
from cbslice_jax._core.support.numerics import ratio

Z_95 = 1.959964


def confirm_by_error_rate(data: Data, members: Members, explanation: Explanation) -> Confirmation:
    """Tests a rule against the other rows, and a pattern against those on which the model is equally sure.

    If whether a row fails depends on nothing but the model's sureness, and that depends on no fact or label,
    the chance that any slice is confirmed is at most 5%.
    """
    has_rule = ~explanation.rules.is_empty
    by_rule = test_rules(data.conditions, explanation.rules, data.rows.subjects)
    by_region = test_patterns(data, members, ~has_rule & (members.size > 0))
    tally = jax.tree.map(lambda rule, region: jnp.where(has_rule, rule, region), by_rule, by_region)
    rate, p_value = ratio(tally.errors, tally.rows), jnp.exp(tally.log_p)
    return Confirmation(
        p_value, p_value <= SIGNIFICANCE, rate, wilson(rate, tally.subjects), tally.usual_rate
    )


def wilson(rate: Float[Array, " slices"], rows: Float[Array, " slices"]) -> Float[Array, "slices 2"]:
    """Wilson's 95% interval."""
    centre = (rate * rows + Z_95**2 / 2) / (rows + Z_95**2)
    radius = Z_95 * jnp.sqrt(rate * (1 - rate) * rows + Z_95**2 / 4) / (rows + Z_95**2)
    return jnp.stack([jnp.clip(centre - radius, 0, rate), jnp.clip(centre + radius, rate, 1)], 1)
