"""Step 2 for slices that were found elsewhere."""

import dataclasses

import jax.numpy as jnp
from jaxtyping import Array, Bool, PRNGKeyArray, PyTree

from cbslice_jax._core.data import Data
from cbslice_jax._core.fit import Fit
from cbslice_jax._core.members import Moments
from cbslice_jax._core.rows import Rows
from cbslice_jax._core.select import Selection


@dataclasses.dataclass(frozen=True)
class FormAsGiven:
    """Fits a Gaussian to each slice of `discover`'s `assignment`, whose numbers lie below `capacity`."""

    capacity: int

    def __call__(self, key: PRNGKeyArray, data: Data, selection: Selection) -> Fit:
        moments = Moments.of(data, selection, self.capacity)

        def sums(rows: Rows, _: PyTree, __: None, is_real: Bool[Array, " block"]) -> tuple[None, Array]:
            assert rows.assignment is not None
            return None, moments.sums(rows, jnp.where(is_real, rows.assignment, -1))

        return Fit(moments.gaussians(data.over_errors(sums, None, len(selection.concepts))[1]))
