"""What step 2 returns, and the targets of its auxiliary heads."""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from cbslice_jax._core.data import Data
from cbslice_jax._core.mixture.density import Mixture
from cbslice_jax._core.mixture.loss import Losses
from cbslice_jax._core.patterns.behaviour import Behaviour
from cbslice_jax._core.rows import Rows
from cbslice_jax._core.select import Selection


class Fit(NamedTuple):
    """The slices, as a model that assigns rows.

    Attributes:
      model: a `Mixture` over `selection.of(head.kinds.standard(logits))`, with a component for each slice;
        or the default's `Behaviour`.
      losses: the mean of each term over each epoch.
      num_fitted: how many errors it was fitted to.
      status: `Status` flags to add.
    """

    model: Mixture | Behaviour
    losses: Losses | None = None
    num_fitted: Int[Array, ""] | int = 0
    status: Int[Array, ""] | int = 0


def auxiliary_targets(
    names: Sequence[str], data: Data, selection: Selection, rows: Rows
) -> dict[str, Float[Array, "rows _"]]:
    """What each of the named heads predicts; see `loss`."""
    targets = {
        "true": lambda: selection.of(rows.concepts, jnp.nan),
        "predicted": lambda: selection.of(data.head.kinds.present(rows.logits), jnp.nan),
        "label": lambda: jax.nn.one_hot(rows.labels, data.num_classes),
        "prediction": lambda: jax.nn.one_hot(rows.predictions, data.num_classes),
    }
    return {name: targets[name]().astype(rows.logits.dtype) for name in names}
