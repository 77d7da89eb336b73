"""The default step 2: failing rules, then communities of the errors that they leave, then the mixture."""

import dataclasses

import jax
import jax.numpy as jnp
import optax
from jax import lax
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from cbslice_jax._core.data import SAMPLED_ERRORS, Data, Status
from cbslice_jax._core.evidence.corrections import Corrections
from cbslice_jax._core.fit import Fit, auxiliary_targets
from cbslice_jax._core.mixture.density import Mixture
from cbslice_jax._core.mixture.loss import CATEGORICAL, AuxiliaryHead, Losses, losses_from
from cbslice_jax._core.mixture.training import Parameters, Training
from cbslice_jax._core.patterns.behaviour import Behaviour, log_joint
from cbslice_jax._core.patterns.communities import Communities
from cbslice_jax._core.patterns.grip import FIRM, SPECIFIC, grip_of_patterns, grip_of_rules
from cbslice_jax._core.patterns.mirror import asymmetry
from cbslice_jax._core.patterns.regions import EDGE, held_out_cosines, lower_end
from cbslice_jax._core.patterns.view import View, Weights
from cbslice_jax._core.rules.failing import FailingRules
from cbslice_jax._core.rules.rules import Rules
from cbslice_jax._core.rules.search import conditions_met
from cbslice_jax._core.rules.slips import are_remainders, odds_of_meeting, slips_of
from cbslice_jax._core.select import SelectByECTP, Selection
from cbslice_jax._core.support.blocks import choose, take
from cbslice_jax._core.support.numerics import IMPOSSIBLE, ratio, shares_of, unit
from cbslice_jax._core.support.sharding import ONE_DEVICE

FEWEST_MEMBERS = 4
STARTS = 32
STRAY = 0.6
"""A member starts as scattered if its cosine to the centre is below this share of the members' mean."""
VARIANCE_ROWS = 8.0
"""A component spreads as if it had this many more ordinary members, or it would collapse on near copies."""
LEARNING_RATE = 3e-4


@dataclasses.dataclass(frozen=True, kw_only=True)
class FormFromBehaviour:
    """Finds the rules that fail, and groups the errors that no specific rule explains into patterns.

    Attributes:
      capacity: the most slices to return.
      is_exact: whether that many were asked for. No error is then left scattered for looking like noise.
      max_errors: the most errors in the graph, up to 4,096.
      rules: finds the failing rules.
      specificity: how much worse than its classes' other rows a rule must be to hold its errors against
        patterns; see `grip_of_rules`.
      shrinkage: of the correct rows' covariance. Little, since a cause shows best where they vary least.
      weights: of the parts of the view.
      communities: groups the errors.
      asymmetry: a community is scattered unless its rows outnumber their mirror images by this many
        standard errors.
      training: the gradient steps on the CB-SLICE loss.
    """

    capacity: int = 64
    is_exact: bool = False
    max_errors: int | None = SelectByECTP.max_errors
    rules: FailingRules = FailingRules()
    specificity: float = 40.0
    shrinkage: float = 0.05
    weights: Weights = Weights()
    communities: Communities = Communities()
    asymmetry: float = 1.0
    training: Training = Training()

    def __call__(self, key: PRNGKeyArray, data: Data, selection: Selection) -> Fit:
        sample, rows = data.sample, data.sample.rows
        # Slips in the labels would make a rule of every class, and are reported as one finding instead.
        is_target, noise = sample.is_error & ~rows.suspects.scattered, Corrections.of(data).noise
        rules = self._rules(data, is_target, noise)
        meets = rules.matches(rows.facts, rows.labels) & ~rules.is_empty
        rule_grip = grip_of_rules(data, meets, self.specificity)
        owns = meets & (meets.cumsum(1) == 1) & sample.is_error[:, None]
        is_open = is_target & ~(owns & (rule_grip == FIRM)).any(1)
        is_open &= data.has_outputs

        # Where rules explain every error, the view is still needed to place new rows.
        viewed = jnp.where(is_open.sum() >= FEWEST_MEMBERS, is_open, sample.is_error)
        narrowed = selection.place(rows, data.head.kinds)
        view = View.of(
            narrowed,
            sample.is_correct,
            viewed,
            data.num_classes,
            data.is_annotated | (rows.embeddings is not None),
            self.shrinkage,
            self.weights,
        )
        features, known = view(narrowed), view.known(True)
        capacity = min(len(features), self.max_errors or SAMPLED_ERRORS, SAMPLED_ERRORS)
        nodes, count = ONE_DEVICE.sample(jnp.arange(len(features)), choose(is_open), capacity)
        members, skew = self._communities(
            data, unit(features), view.reference.departure(narrowed).residual, nodes, count
        )

        points, held = take(features, nodes), take(owns & (rule_grip == SPECIFIC), nodes)
        pattern_grip = grip_of_patterns(members, unit(points), held, jnp.isfinite(skew))
        members &= pattern_grip[:, None] >= take((owns * rule_grip).max(1), nodes)
        members &= members.sum(1, keepdims=True) >= (1 if self.is_exact else FEWEST_MEMBERS)
        is_fitted = (jnp.arange(capacity) < count) & (members.any(0) | ~held.any(1))
        count = is_fitted.sum(dtype=jnp.int32)

        start = self._start(points, members, is_fitted, known, has_room=rules.is_empty.any())
        order = take(nodes, _spread_order(members, points, is_fitted))
        targets = auxiliary_targets(self.training.auxiliary, data, selection, take(rows, order))
        patterns, losses, diverged = self._train(key, start, (take(features, order), targets), known, count)

        # A rule's Gaussian leaves out the errors that patterns took, or it would win them back.
        owns &= ~jnp.zeros(len(owns), bool).at[nodes].max(members.any(0))[:, None]
        shares = ((owns.sum(0) + 0.5) / (count + 1)).astype(features.dtype)
        by_rule = _gaussians(features, owns.T, known)._replace(log_weights=jnp.log(shares))
        needs_annotations = ~(jnp.isnan(rows.concepts).all(1) & sample.is_error).any()
        grip = jnp.append(rule_grip, pattern_grip)
        behaviour, is_full = self._assemble(view, rules, grip, by_rule, patterns, noise, needs_annotations)
        return Fit(behaviour, losses, count, Status.DIVERGED.value * diverged | Status.FULL.value * is_full)

    def _rules(self, data: Data, is_target: Bool[Array, " rows"], noise: Float[Array, " concepts"]) -> Rules:
        """The failing rules, without those that only gather what wrong annotations hide from another."""
        errors, is_target = jax.tree.map(lambda array: array[:SAMPLED_ERRORS], (data.sample.rows, is_target))
        errors_meet = conditions_met(errors.facts, errors.labels, data.num_classes) & is_target[:, None]
        conditions = data.conditions.without(data.rows.suspects.scattered)
        rules = conditions.rules(self.rules(conditions, errors_meet, self.capacity))
        slips = slips_of(rules, noise)
        odds = odds_of_meeting(rules, slips, errors.facts, errors.labels) * ~rules.is_empty
        meets = (odds == 1) & is_target[:, None]
        return rules.only(~are_remainders(meets & (meets.cumsum(1) == 1), odds, slips))

    def _communities(
        self, data: Data, units: Array, residuals: Array, nodes: Int[Array, " errors"], count: Int[Array, ""]
    ) -> tuple[Bool[Array, "patterns errors"], Float[Array, " patterns"]]:
        """The members of each community, without those far from its centre; and its asymmetry.

        One has none if it is the failing side of noise, or if its region fails no more than all rows do.
        """
        errors, sample = take(units, nodes), data.sample
        most = max(STARTS, self.capacity) if self.is_exact else STARTS
        groups = self.communities(
            errors, count, units, sample.is_correct, most, self.capacity if self.is_exact else 1
        )
        members = groups == jnp.arange(most)[:, None]
        if self.is_exact:
            return members, jnp.zeros(most)
        cosines = unit(members.astype(units.dtype) @ errors) @ errors.T
        members &= cosines > STRAY * (shares_of(members, units.dtype) * cosines).sum(1, keepdims=True)
        in_sample = jnp.zeros((most, len(units)), bool).at[:, nodes].max(members)
        skew = asymmetry(residuals, in_sample, sample, data.sample_weights, data.num_classes)
        cosines = held_out_cosines(unit(units[:, : residuals.shape[1] + 1]), in_sample)
        inside, weights = (
            (cosines >= lower_end(cosines, in_sample, EDGE)).astype(units.dtype),
            data.sample_weights,
        )
        failing = weights * sample.is_error
        fails_more = (inside @ failing) * weights.sum() > (inside @ weights) * failing.sum()
        return members & ((skew >= self.asymmetry) & fails_more)[:, None], skew

    def _start(
        self, points: Array, members: Array, is_fitted: Array, known: Array, has_room: Array
    ) -> Mixture:
        """The background holds a tenth of the errors besides those left over, and spreads like them all."""
        scattered = (is_fitted & ~members.any(0)).sum() + 0.1 * is_fitted.sum() + 0.1
        if self.is_exact:
            scattered *= ~(members.any() & has_room)
        sizes = jnp.append(members.sum(1), scattered).astype(points.dtype)
        log_weights = jnp.where(sizes > 0, jnp.log(ratio(sizes, sizes.sum())), IMPOSSIBLE)
        return _gaussians(points, jnp.vstack([members, is_fitted]), known)._replace(log_weights=log_weights)

    def _train(
        self, key: PRNGKeyArray, mixture: Mixture, examples: tuple, known: Array, count: Int[Array, ""]
    ) -> tuple[Mixture, Losses, Bool[Array, ""]]:
        """Adam on the CB-SLICE loss, with each auxiliary head starting at its targets' log-odds."""
        (features, targets), in_use = examples, mixture.log_weights > IMPOSSIBLE
        is_real = jnp.arange(len(features))[:, None] < count
        posterior = jax.nn.softmax(log_joint(mixture, features, known)[0]) * is_real

        def head(name: str, targets: Float[Array, "rows outputs"]) -> AuxiliaryHead:
            hits, misses = (posterior.T @ jnp.nan_to_num(values) + 0.5 for values in (targets, 1 - targets))
            weight = jnp.log(hits if name in CATEGORICAL else hits / misses)
            return AuxiliaryHead(weight, jnp.zeros_like(weight[0]))

        def as_mixture(parameters: Parameters) -> Mixture:
            log_weights = jax.nn.log_softmax(jnp.where(in_use, parameters.weights, IMPOSSIBLE))
            return Mixture(log_weights, parameters.means, jnp.exp(parameters.spreads))

        def objective(parameters: Parameters, batch: tuple, mask: Bool[Array, " batch"]) -> Losses:
            scores = log_joint(as_mixture(parameters), batch[0], known)[0]
            return losses_from(scores, parameters.heads, batch[1], self.training.aux_weight, mask)

        heads = {name: head(name, values) for name, values in targets.items()}
        start = Parameters(
            jnp.maximum(mixture.log_weights, -30), mixture.means, jnp.log(mixture.variances), heads
        )
        end, losses, diverged = self.training(
            key, start, objective, examples, count, optax.adam(LEARNING_RATE)
        )
        return as_mixture(end), losses, diverged

    def _assemble(
        self,
        view: View,
        rules: Rules,
        grip: Array,
        by_rule: Mixture,
        patterns: Mixture,
        noise: Float[Array, " concepts"],
        needs_annotations: Array,
    ) -> tuple[Behaviour, Bool[Array, ""]]:
        """The rules and then the largest patterns, up to the capacity; and whether any had no room."""
        limit, has_rule = len(rules.label), ~rules.is_empty
        merit = jnp.append(
            jnp.where(has_rule, limit - jnp.arange(limit), IMPOSSIBLE), patterns.log_weights[:-1]
        )
        best, kept = lax.top_k(merit, self.capacity)
        is_used, is_rule = best > IMPOSSIBLE / 2, (kept < limit) & (best > 0)
        both = jax.tree.map(lambda first, second: jnp.concatenate([first, second]), by_rule, patterns)
        mixture = take(both, jnp.append(kept, len(merit)))
        log_weights = jnp.where(jnp.append(is_used, True), mixture.log_weights, IMPOSSIBLE)
        behaviour = Behaviour(
            view,
            mixture._replace(log_weights=log_weights),
            take(rules, kept).only(is_rule),
            jnp.arange(self.capacity, dtype=jnp.int32),
            take(grip, kept),
            slips_of(take(rules, kept), noise),
            needs_annotations,
        )
        is_full = has_rule.all() | ((merit > IMPOSSIBLE / 2).sum() > self.capacity)
        return behaviour, is_full & (not self.is_exact)


def _gaussians(
    features: Float[Array, "rows features"],
    members: Bool[Array, "groups rows"],
    known: Bool[Array, " features"],
) -> Mixture:
    """A spherical Gaussian for each group, with equal weights."""
    weights = members.astype(features.dtype)
    sizes, sums = weights.sum(1), weights @ features
    means = sums / (sizes + 2)[:, None]
    scatter = weights @ (features**2).sum(1) - ((2 * sums - sizes[:, None] * means) * means).sum(1)
    pooled = ratio(scatter.sum(), sizes.sum()) + 0.01
    variances = (jnp.maximum(scatter, 0) + VARIANCE_ROWS * pooled) / (sizes + VARIANCE_ROWS) / known.sum()
    return Mixture(jnp.zeros_like(sizes), means, jnp.broadcast_to(variances[:, None], means.shape))


def _spread_order(
    members: Bool[Array, "patterns errors"], features: Array, is_real: Array
) -> Int[Array, " errors"]:
    """The errors by pattern, so that every batch spans them all, whatever the order of the rows."""
    group = jnp.where(members.any(0), members.argmax(0), len(members))
    return jnp.argsort(jnp.where(is_real, group + jnp.tanh(features[:, 0]) / 2, jnp.inf))
