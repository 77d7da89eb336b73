"""Assigns every error to its slice, and gathers what steps 3 and 4 need."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PyTree, UInt32

from cbslice_jax._core.blame import blame
from cbslice_jax._core.data import Data
from cbslice_jax._core.heads.kinds import Kinds
from cbslice_jax._core.mixture.density import Mixture, moments
from cbslice_jax._core.patterns.behaviour import Behaviour
from cbslice_jax._core.patterns.reference import class_means
from cbslice_jax._core.patterns.regions import Regions
from cbslice_jax._core.patterns.view import View
from cbslice_jax._core.rows import Rows
from cbslice_jax._core.rules.rules import Rules
from cbslice_jax._core.rules.search import pack_by
from cbslice_jax._core.select import Selection
from cbslice_jax._core.slicer import Slicer, Verdict
from cbslice_jax._core.support.blocks import largest_by, sums_by, take
from cbslice_jax._core.support.numerics import IMPOSSIBLE, ratio, shares_of, unit

PRIOR_ROWS = 2.0
"""A slice's Gaussian spreads as if it had this many more members, as varied as all errors."""


class Moments(NamedTuple):
    """Fits a Gaussian to each slice's selected logits, from sums over blocks of errors."""

    selection: Selection
    kinds: Kinds
    centre: Float[Array, " selected"]
    slices: int

    @classmethod
    def of(cls, data: Data, selection: Selection, slices: int) -> Self:
        logits = selection.narrow(data.sample.rows, data.head.kinds).logits
        return cls(selection, data.head.kinds, shares_of(data.sample.is_error, logits.dtype) @ logits, slices)

    def sums(self, rows: Rows, assignment: Int[Array, " block"]) -> Float[Array, "slices moments"]:
        centred = self.selection.narrow(rows, self.kinds).logits - self.centre
        return sums_by(assignment, moments(centred), self.slices)

    def gaussians(self, sums: Float[Array, "slices moments"]) -> Mixture:
        overall = Mixture.from_moments(sums.sum(0, keepdims=True)).variances + 1e-4
        return Mixture.from_moments(sums, PRIOR_ROWS, overall).moved(self.centre)


class Profile(NamedTuple):
    """Each slice's mean of some figures for each concept.

    Attributes:
      blame: how wrongly it is read, times the share of the true class's deficit that switching it makes up.
      contrast: its probability, less that in the correct rows of the member's class.
      readings: its probability, its annotation or 0, and whether it has one.
    """

    blame: Float[Array, "*slices concepts"]
    contrast: Float[Array, "*slices concepts"]
    readings: Float[Array, "*slices 3 concepts"]


def readings(probabilities: Array, concepts: Array) -> Float[Array, "*rows 3 concepts"]:
    return jnp.stack([probabilities, jnp.nan_to_num(concepts), ~jnp.isnan(concepts)], -2)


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
      profile: how they read each concept, and how much it is to blame.
      usual: each class's mean concept probabilities in its correct rows.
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
    profile: Profile
    usual: Float[Array, "classes concepts"]
    assignment: Int[Array, " rows"]
    confidence: Float[Array, " rows"]
    _data: Data
    _posterior: Float[Array, " rows"]

    @classmethod
    def of(cls, data: Data, selection: Selection, model: Mixture | Behaviour) -> Self:
        """The members by the model, unless the rows came with an assignment."""
        head, kinds, classes, sample = data.head, data.head.kinds, data.num_classes, data.sample
        narrowed = selection.place(sample.rows, kinds)
        if isinstance(model, Behaviour):
            behaviour, view, rules = model, model.view, model.rules
        else:
            behaviour, rules = None, Rules.none(len(model.means))
            view = View.of(
                narrowed, sample.is_correct, data.is_usual, sample.is_error, classes, data.is_annotated
            )
        slices = len(rules.label)
        slicer = Slicer(selection, kinds, model, behaviour, jnp.zeros(slices), rules, None, data.projection)  # type: ignore[arg-type]
        moments = Moments.of(data, selection, slices)
        chances = kinds.probabilities(sample.rows.logits)
        usual = class_means(chances, sample.rows.labels, sample.is_correct, classes)

        def profile_of(row: Rows, context: PyTree) -> Profile:
            chance, expected = kinds.probabilities(row.logits), take(usual, row.labels)
            figures = blame(head, row, context, expected), chance - expected, readings(chance, row.concepts)
            return Profile(*map(jnp.nan_to_num, figures))

        def assess(rows: Rows, context: PyTree, _: None, is_real: Bool[Array, " block"]) -> tuple[Any, Any]:
            verdicts = jax.vmap(slicer.verdict)(rows, rows.assignment)
            is_member = is_real & (
                rows.assignment is not None or behaviour is None or ~rows.suspects.scattered
            )
            assignment, logits = (
                jnp.where(is_member, verdicts.slice, -1),
                selection.narrow(rows, kinds).logits,
            )
            # Without a rival, the log-odds are the distance's stand-in.
            is_certain = rows.assignment is not None or verdicts.log_odds == -verdicts.distance
            posterior = jnp.where(is_certain, 1, jax.nn.sigmoid(verdicts.log_odds))
            members = jax.nn.one_hot(assignment, slices, dtype=logits.dtype)
            weights, profiles = members.T * posterior, jax.vmap(profile_of)(rows, context)
            sums = (
                sums_by(rows.labels, members, classes).T.astype(jnp.int32),
                sums_by(rows.predictions, members, classes).T.astype(jnp.int32),
                sums_by(rows.predictions, weights.T, classes).T,
                jax.tree.map(lambda each: jnp.tensordot(weights, each, 1), (unit(logits), profiles)),
                moments.sums(rows, assignment),
            )
            return (Verdict(assignment + 1, *verdicts[1:]), posterior), sums

        cost = max(8 * len(selection.concepts), head.elements_per_row(usual.shape[1], classes))
        (verdicts, posterior), (labels, predictions, weighted, totals, sums) = data.over_errors(
            assess, None, cost
        )
        assignment, size, weight = verdicts.slice - 1, labels.sum(1, dtype=jnp.int32), weighted.sum(1)
        direction, profile = jax.tree.map(lambda total: ratio(total.T, weight).T, totals)
        farthest = data.conditions.devices.largest(largest_by(assignment, verdicts.distance, slices))
        in_sample = data.in_sample(assignment, -1) == jnp.arange(slices)[:, None]
        # The fewer the members, the farther a new one may lie beyond them all.
        reach = 1.5 * jnp.maximum(farthest, 2) * (1 + 4 / jnp.maximum(size, 1).astype(farthest.dtype))
        slicer = slicer._replace(
            regions=Regions.around(view.outlook, narrowed.logits, in_sample),
            mixture=moments.gaussians(sums) if behaviour else slicer.mixture,
            reach=reach if data.has_outputs else jnp.full_like(reach, -IMPOSSIBLE),
        )
        return cls(
            slicer=slicer,
            view=view,
            in_sample=in_sample,
            size=size,
            weight=weight,
            labels=labels,
            predictions=predictions,
            weighted_predictions=weighted,
            direction=direction,
            profile=profile,
            usual=usual,
            assignment=assignment,
            confidence=jnp.where(assignment >= 0, verdicts.log_odds, 0),
            _data=data,
            _posterior=posterior,
        )

    @property
    def bits(self) -> UInt32[Array, "slices words"]:
        """The members as sets for `data.conditions`."""
        return pack_by(take(self.assignment, self._data.conditions.order), len(self.size))

    def mean[T](self, function: Callable[[Rows, PyTree, Int[Array, ""]], T], cost: int = 1024) -> T:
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
