"""Step 3: the concepts that explain each slice, and the rule that describes it."""

import dataclasses
from typing import NamedTuple

import jax.numpy as jnp
from jax import lax, nn
from jaxtyping import Array, Bool, Float, Int

from cbslice_jax._core.data import Data
from cbslice_jax._core.interventions import expected_change
from cbslice_jax._core.members import Members, readings
from cbslice_jax._core.rows import Rows
from cbslice_jax._core.rules.failing import LEAST_LIFT
from cbslice_jax._core.rules.rules import Rules
from cbslice_jax._core.rules.search import Conditions
from cbslice_jax._core.support.blocks import take
from cbslice_jax._core.support.numerics import full_precision, ratio
from cbslice_jax._core.support.sharding import on_any_mesh


class Keywords(NamedTuple):
    """The concepts that explain each slice, best first.

    Attributes:
      concept: the concept's index; −1 for an unused place.
      ecsa: its mean ECSA over the members.
      predicted: its mean predicted probability. Above 0.5, the model sees it.
      actual: its mean annotation; −1 where no member is annotated.
    """

    concept: Int[Array, "slices keywords"]
    ecsa: Float[Array, "slices keywords"]
    predicted: Float[Array, "slices keywords"]
    actual: Float[Array, "slices keywords"]


class Confirmation(NamedTuple):
    """What the `confirm` step returns.

    Attributes:
      p_value: the chance of a slice this striking where there is nothing to find, given the search.
      confirmed: whether that is at most 0.05.
      error_rate, error_rate_interval: of the rows that it covers, and the 95% interval. A pattern's members
        count only if they lie in the region that is drawn without them.
      usual_rate: that of the rows that it is compared with: for a rule those outside all confirmed rules,
        and for a pattern those on which the model is equally sure.
    """

    p_value: Float[Array, " slices"]
    confirmed: Bool[Array, " slices"]
    error_rate: Float[Array, " slices"]
    error_rate_interval: Float[Array, "slices 2"]
    usual_rate: Float[Array, " slices"]


class Explanation(NamedTuple):
    """What step 3 returns.

    Attributes:
      rules: empty for a pattern.
      rule_rows: how many rows meet each rule.
      evidence: how clearly they fail more often than the others, as a penalised log-likelihood ratio.
      confirmation: filled in by the `confirm` step, for `rank` to read.
    """

    keywords: Keywords
    rules: Rules
    rule_rows: Float[Array, " slices"]
    evidence: Float[Array, " slices"]
    confirmation: Confirmation | None = None


def membership(posterior: Float[Array, "rows slices"]) -> Float[Array, "rows slices"]:
    """Each row's posterior for its own slice, which is the likeliest, and zero for the others."""
    return posterior * nn.one_hot(posterior.argmax(-1), posterior.shape[-1], dtype=posterior.dtype)


def _best(scores: Float[Array, "slices concepts"], count: int) -> Int[Array, "slices keywords"]:
    """The concepts with the highest scores; −1 in place of those with a negative one."""
    scores, concept = lax.top_k(scores, min(count, scores.shape[1]))
    return jnp.where(scores >= 0, concept, -1)


def _keywords(concept: Int[Array, "slices keywords"], ecsa: Array, readings: Array) -> Keywords:
    predicted, actual, annotated = jnp.moveaxis(jnp.take_along_axis(readings, concept[:, None], 2), 1, 0)
    actual = jnp.where(annotated > 0, ratio(actual, annotated), -1)
    return Keywords(concept, jnp.where(concept >= 0, ecsa, 0), predicted, actual)


def _by_ecsa(ecsa: Array, readings: Array, usable: Bool[Array, "slices #concepts"], count: int) -> Keywords:
    concept = _best(jnp.where(usable, ecsa, -1), count)
    return _keywords(concept, jnp.take_along_axis(ecsa, concept, 1), readings)


@on_any_mesh
@full_precision
def keywords(
    membership: Float[Array, "rows slices"],
    ecsa: Float[Array, "rows concepts"],
    concept_logits: Float[Array, "rows concepts"],
    concepts: Float[Array, "rows concepts"],
    *,
    count: int = 5,
) -> Keywords:
    """Averages ECSA over each slice's members, and keeps the top `count` concepts."""
    sizes = membership.sum(0)[:, None]
    weights = ratio(membership.T, sizes)
    means = jnp.tensordot(weights, readings(nn.sigmoid(concept_logits), concepts), 1)
    return _by_ecsa(weights @ ecsa, means, sizes > 0, count)


def _ecsa(members: Members, row: Rows, concepts: Int[Array, " chosen"]) -> Float[Array, " chosen"]:
    """Over the posterior that assigns, with the row's annotations, label and prediction held fixed."""
    slicer = members.slicer
    return expected_change(
        lambda logits: slicer.scores(row._replace(logits=logits)), slicer.kinds, row.logits, concepts
    )


def _describe(data: Data, members: Members) -> tuple[Rules, Array, Array]:
    """The rules that slices grew from; or where the fit has none, those that pick out their members."""
    conditions, rules = data.conditions, members.slicer.rules
    if members.slicer.behaviour is None:
        numbers = conditions.describe(members.bits)
        rules = conditions.rules(numbers).only(_describes(conditions, numbers, members))
    failing = conditions.judge(conditions.numbers(rules), conditions.errors)
    return rules, failing.size * ~rules.is_empty, jnp.maximum(failing.evidence, 0)


def _describes(conditions: Conditions, numbers: Int[Array, "slices places"], members: Members) -> Array:
    """Whether each rule fails on its slice's account, and is more that slice's than any other's."""
    rows, bits, failing = (
        conditions.meeting(numbers),
        members.bits,
        conditions.judge(numbers, conditions.errors),
    )
    held = lax.map(lambda own: conditions.tally(own & bits), rows)
    own, usual_rate = (
        jnp.diag(held),
        ratio(conditions.tally(conditions.errors), conditions.tally(conditions.rows)),
    )
    # A broad rule may owe its excess to other slices' errors, so it must also stand out without them.
    stands_out = own > LEAST_LIFT * usual_rate * (own + failing.size - failing.hits)
    is_main = (held.argmax(1) == jnp.arange(len(own))) & (3 * own >= failing.hits)
    return stands_out & is_main & (failing.evidence > 0)


@dataclasses.dataclass(frozen=True, kw_only=True)
class ExplainByECSA:
    """The published keywords: the `count` selected concepts with the highest mean ECSA."""

    count: int = 5

    def __call__(self, data: Data, members: Members) -> Explanation:
        selection = members.slicer.selection
        cost = 2 * len(selection.concepts) * selection.class_ectp.shape[1]
        ecsa = members.mean(lambda row, *_: _ecsa(members, row, selection.concepts), cost)
        usable = selection.active & (members.size > 0)[:, None]
        found = _by_ecsa(ecsa, selection.of(members.profile.readings), usable, self.count)
        concept = jnp.where(found.concept >= 0, selection.concepts[found.concept], -1)
        return Explanation(found._replace(concept=concept), *_describe(data, members))


@dataclasses.dataclass(frozen=True, kw_only=True)
class ExplainByRepair:
    """The default keywords: the concepts to blame, then those in the rule, then those that set a slice apart.

    A concept's blame is how wrongly it is read, times the share of the true class's deficit that switching
    it makes up. Where it is not annotated, the class's correct rows say how it should be read.

    Attributes:
      count: the most keywords.
      min_blame, min_contrast: a concept with less blame, whose probability also differs less than this from
        that of its class's correct rows, carries nothing and is left out.
    """

    count: int = ExplainByECSA.count
    min_blame: float = 0.05
    min_contrast: float = 0.3

    def __call__(self, data: Data, members: Members) -> Explanation:
        (blame, contrast, readings), width = members.profile, members.usual.shape[1]
        rules, rule_rows, evidence = _describe(data, members)
        in_rule = (rules.concept[..., None] == jnp.arange(width)).any(1)
        scores = jnp.where(jnp.abs(contrast) >= self.min_contrast, jnp.abs(contrast), -1)
        scores = jnp.where(blame >= self.min_blame, 2 + blame, jnp.where(in_rule, 1.5, scores))
        concept = _best(jnp.where(members.size[:, None] > 0, scores, -1), self.count)
        ecsa = members.mean(
            lambda row, _, own: _ecsa(members, row, take(concept, own)), 4 * self.count * width
        )
        return Explanation(_keywords(concept, ecsa, readings), rules, rule_rows, evidence)
