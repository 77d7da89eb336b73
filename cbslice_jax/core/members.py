"""Assigns every error to its slice, and gathers what steps 3 and 4 need."""

import dataclasses
from collections.abc import Callable
from typing import Any, Self, TypeVar

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PyTree, UInt32

from cbslice_jax.core.data import Data, Rows
from cbslice_jax.core.form.mixture import Mixture, moments
from cbslice_jax.core.patterns.behaviour import Behaviour
from cbslice_jax.core.patterns.regions import Regions
from cbslice_jax.core.patterns.view import View
from cbslice_jax.core.rules.rules import Rules
from cbslice_jax.core.rules.search import pack_by
from cbslice_jax.core.select import Selection
from cbslice_jax.core.slicer import Slicer, Verdict
from cbslice_jax.core.support.blocks import sums_by, take
from cbslice_jax.core.support.numerics import ratio, shares_of, unit

T = TypeVar("T")

PRIOR_ROWS = 2.0
"""A slice's Gaussian spreads as if it had this many more members, as varied as all errors."""


@dataclasses.dataclass(frozen=True, eq=False)
class Members:
    """The slices' members. Means weight each by its posterior for its slice, as the paper does.

    Attributes:
      slicer: what assigned them.
      view: the coordinates that their regions are drawn in.
      in_sample: which rows of `data.sample` they are.
      size: how many each slice has.
      weight: the sum of their posteriors.
      labels, predictions: how many have each class.
      weighted_predictions: the same, weighted.
      direction: the mean of their logits as unit vectors.
      assignment, confidence: the slice of each of this device's rows, or −1, and its log-odds.
    """

    slicer: Slicer
    view: View
    in_sample: Bool[Array, "slices rows"]
    size: Int[Array, " slices"]
    weight: Float[Array, " slices"]
    labels: Int[Array, "slices classes"]
    predictions: Int[Array, "slices classes"]
    weighted_predictions: Float[Array, "slices classes"]
    direction: Float[Array, "slices selected"]
    assignment: Int[Array, " rows"]
    confidence: Float[Array, " rows"]
    _data: Data
    _posterior: Float[Array, " rows"]

    @classmethod
    def of(
        cls,
        data: Data,
        selection: Selection,
        model: Mixture | Behaviour | None,
        given: Array | None,
        num_given: int,
    ) -> Self:
        """The members by the model, or else as `given`."""
        kinds, classes, width = data.head.kinds, data.num_classes, len(selection.concepts)
        sample, narrowed = data.sample, selection.narrow(data.sample.rows, kinds)
        centre = shares_of(sample.is_error, narrowed.logits.dtype) @ narrowed.logits
        if isinstance(model, Behaviour):
            behaviour, view, slices = model, model.view, len(model.precedence)
        else:
            behaviour, slices = None, num_given if model is None else len(model.means)
            view = View.of(narrowed, sample.is_correct, sample.is_error, classes, data.is_annotated)

        def moment_sums(rows: Rows, assignment: Int[Array, " block"]) -> Float[Array, "slices moments"]:
            return sums_by(assignment, moments(selection.narrow(rows, kinds).logits - centre), slices)

        def gaussians(sums: Float[Array, "slices moments"]) -> Mixture:
            overall = Mixture.from_moments(sums.sum(0, keepdims=True)).variances + 1e-4
            return Mixture.from_moments(sums, PRIOR_ROWS, overall).moved(centre)

        if model is None:
            sums = data.over_errors(
                lambda rows, _, own, real: (None, moment_sums(rows, jnp.where(real, own, -1))), given, width
            )[1]
            model = gaussians(sums)
        rules = behaviour.rules if behaviour else Rules.none(slices)
        slicer = Slicer(selection, kinds, model, behaviour, jnp.zeros(slices), rules, None)  # type: ignore[arg-type]

        def assess(
            rows: Rows, _: PyTree, own: Array | None, is_real: Bool[Array, " block"]
        ) -> tuple[Any, Any]:
            verdicts = jax.vmap(slicer.verdict)(rows, own)
            assignment, logits = jnp.where(is_real, verdicts.slice, -1), selection.narrow(rows, kinds).logits
            # Without a rival, the log-odds are the distance's stand-in.
            is_certain = own is not None or verdicts.log_odds == -verdicts.distance
            posterior = jnp.where(is_certain, 1, jax.nn.sigmoid(verdicts.log_odds))
            members = jax.nn.one_hot(assignment, slices, dtype=logits.dtype)
            sums = (
                sums_by(rows.labels, members, classes).T.astype(jnp.int32),
                sums_by(rows.predictions, members, classes).T.astype(jnp.int32),
                sums_by(rows.predictions, members * posterior[:, None], classes).T,
                (members.T * posterior) @ unit(logits),
                moment_sums(rows, assignment),
            )
            return (Verdict(assignment + 1, *verdicts[1:]), posterior), sums

        (verdicts, posterior), (labels, predictions, weighted, units, sums) = data.over_errors(
            assess, given, 8 * width
        )
        assignment, size, weight = verdicts.slice - 1, labels.sum(1, dtype=jnp.int32), weighted.sum(1)
        farthest = data.conditions.devices.largest(jax.ops.segment_max(verdicts.distance, assignment, slices))
        in_sample = data.in_sample(assignment, -1) == jnp.arange(slices)[:, None]
        slicer = slicer._replace(
            regions=Regions.around(view.outlook, narrowed.logits, in_sample),
            mixture=gaussians(sums) if behaviour else slicer.mixture,
            # The fewer the members, the farther a new one may lie beyond them all.
            reach=1.5 * jnp.maximum(farthest, 2) * (1 + 4 / jnp.maximum(size, 1).astype(farthest.dtype)),
        )
        totals = size, weight, labels, predictions, weighted, ratio(units, weight[:, None])
        confidence = jnp.where(assignment >= 0, verdicts.log_odds, 0)
        return cls(slicer, view, in_sample, *totals, assignment, confidence, data, posterior)

    @property
    def bits(self) -> UInt32[Array, "slices words"]:
        """The members as sets for `data.conditions`."""
        return pack_by(take(self.assignment, self._data.conditions.order), len(self.size))

    def mean(self, function: Callable[[Rows, PyTree, Int[Array, ""]], T], cost: int = 1024) -> T:
        """Each slice's mean of `function(row, context, slice)`; see `Data.over_errors` for `cost`."""

        def sums(rows: Rows, context: PyTree, extra: tuple[Array, Array], is_real: Array) -> tuple[None, T]:
            assignment, posterior = extra
            weights = jax.nn.one_hot(assignment, len(self.size), dtype=posterior.dtype).T * (
                posterior * is_real
            )
            values = jax.vmap(function)(rows, context, assignment)
            return None, jax.tree.map(lambda value: jnp.tensordot(weights, jnp.nan_to_num(value), 1), values)

        totals = self._data.over_errors(sums, (self.assignment, self._posterior), cost)[1]
        return jax.tree.map(lambda total: ratio(total.T, self.weight).T, totals)
