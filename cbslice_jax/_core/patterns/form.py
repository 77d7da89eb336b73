"""The default step 2: failing rules, then communities of the errors that they leave, then the mixture."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import lax
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from cbslice_jax._core.data import Data, Status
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
from cbslice_jax._core.rules.rules import Rules, first_met
from cbslice_jax._core.rules.search import conditions_met
from cbslice_jax._core.rules.slips import are_remainders, odds_of_meeting, slips_of
from cbslice_jax._core.sample import SAMPLED_ERRORS
from cbslice_jax._core.select import SelectByECTP, Selection
from cbslice_jax._core.support.blocks import choose, take
from cbslice_jax._core.support.numerics import IMPOSSIBLE, ratio, unit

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
        owns = (first_met(meets) == jnp.arange(self.capacity)) & sample.is_error[:, None]
        is_open = is_target & ~(owns & (rule_grip >= FIRM)).any(1)
        is_open &= data.has_outputs

        # Where rules explain every error, the view is still needed to place new rows.
        viewed = jnp.where(is_open.sum() >= FEWEST_MEMBERS, is_open, sample.is_error)
        narrowed = selection.place(rows, data.head.kinds)
        view = View.of(
            narrowed,
            sample.is_correct,
            data.is_usual,
            viewed,
            data.num_classes,
            data.is_annotated | (rows.embeddings is not None),
            self.shrinkage,
            self.weights,
        )
        features, known = view(narrowed), view.known(True)
        units, capacity = unit(features), min(self.max_errors or SAMPLED_ERRORS, SAMPLED_ERRORS)
        members, is_node = self._communities(units, is_open, sample.is_correct, capacity)
        residuals = view.reference.departure(narrowed).residual
        skew = asymmetry(residuals, members, sample, data.sample_weights, data.num_classes)
        if not self.is_exact:
            fail_more = _fail_more(data, view.outlook(narrowed.logits), members)
            members &= ((skew >= self.asymmetry) & fail_more)[:, None]

        held = owns & (jnp.floor(rule_grip) == SPECIFIC)
        pattern_grip = grip_of_patterns(members, units, held, skew, view.dimensions)
        members &= pattern_grip[:, None] >= (owns * rule_grip).max(1)
        members &= members.sum(1, keepdims=True) >= (1 if self.is_exact else FEWEST_MEMBERS)
        is_member = members.any(0)
        is_fitted = is_node & (is_member | ~held.any(1))
        count = is_fitted.sum(dtype=jnp.int32)

        # A rule's Gaussian leaves out the errors that patterns took, or it would win them back.
        groups = jnp.vstack([owns.T & ~is_member, members, is_fitted])
        sizes, means, variances = _gaussians(features, groups, known)
        split = self.capacity
        by_rule = Mixture(jnp.log((sizes[:split] + 0.5) / (count + 1)), means[:split], variances[:split])
        log_weights = self._log_weights(sizes[split:], has_room=rules.is_empty.any())
        # The background has no direction. At the errors' mean, it would draw the largest pattern's members.
        start = Mixture(log_weights, means[split:].at[-1].set(0), variances[split:])
        order = _spread_order(members, features, is_fitted)[:capacity]
        targets = auxiliary_targets(self.training.auxiliary, data, selection, take(rows, order))
        patterns, losses, diverged = self._train(key, start, (take(features, order), targets), known, count)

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
        owns = (first_met(odds == 1) == jnp.arange(self.capacity)) & is_target[:, None]
        return rules.only(~are_remainders(owns, odds, slips))

    def _communities(
        self, units: Float[Array, "rows features"], is_open: Array, is_correct: Array, capacity: int
    ) -> tuple[Bool[Array, "patterns rows"], Bool[Array, " rows"]]:
        """The members of each community, without those far from its centre; and the errors in the graph."""
        # A fixed shuffle, so that those which fit come from all over the data.
        shuffle = np.random.default_rng(0).permutation(SAMPLED_ERRORS).astype(np.int32)
        shuffle = shuffle[shuffle < len(units)]
        is_drawn = take(is_open, shuffle)
        errors = take(units, take(shuffle, choose(is_drawn).order[:capacity]))
        place = take(jnp.cumsum(is_drawn, dtype=jnp.int32) - 1, np.resize(shuffle.argsort(), len(units)))
        is_node = is_open & (place < capacity)

        counts = (max(STARTS, self.capacity), self.capacity) if self.is_exact else (STARTS, 1)
        groups = self.communities(errors, is_node.sum(), units, is_correct, *counts)
        groups = jax.nn.one_hot(groups, counts[0], dtype=units.dtype)
        if not self.is_exact:
            sums = groups.T @ errors
            groups *= errors @ sums.T * groups.sum(0) > STRAY * (sums**2).sum(1)
        return (take(groups, place).T > 0) & is_node, is_node

    def _log_weights(
        self, sizes: Float[Array, " patterns+1"], has_room: Array
    ) -> Float[Array, " patterns+1"]:
        """The last size counts all errors. The background gets those left over, and a tenth of all."""
        in_patterns = sizes[:-1].sum()
        scattered = 1.1 * sizes[-1] - in_patterns + 0.1
        if self.is_exact:
            scattered *= ~((in_patterns > 0) & has_room)
        sizes = jnp.append(sizes[:-1], scattered)
        return jnp.where(sizes > 0, jnp.log(ratio(sizes, sizes.sum())), IMPOSSIBLE)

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


def _fail_more(
    data: Data, outlooks: Array, members: Bool[Array, "patterns rows"]
) -> Bool[Array, " patterns"]:
    """Whether the region around each community fails more often than all rows do."""
    cosines, weights = held_out_cosines(unit(outlooks), members), data.sample_weights
    excess = weights * (data.sample.is_error - data.num_errors / data.class_sizes.sum())
    return (cosines >= lower_end(cosines, members, EDGE)).astype(excess.dtype) @ excess > 0


def _gaussians(
    features: Float[Array, "rows features"],
    members: Bool[Array, "groups rows"],
    known: Bool[Array, " features"],
) -> tuple[Float[Array, " groups"], Float[Array, "groups features"], Float[Array, "groups features"]]:
    """Each group's size, and the mean and variances of a spherical Gaussian for it."""
    weights = members.astype(features.dtype)
    sizes, sums = weights.sum(1), weights @ features
    means = sums / (sizes + 2)[:, None]
    scatter = weights @ (features**2).sum(1) - ((2 * sums - sizes[:, None] * means) * means).sum(1)
    pooled = ratio(scatter.sum(), sizes.sum()) + 0.01
    variances = (jnp.maximum(scatter, 0) + VARIANCE_ROWS * pooled) / (sizes + VARIANCE_ROWS) / known.sum()
    return sizes, means, jnp.broadcast_to(variances[:, None], means.shape)


def _spread_order(
    members: Bool[Array, "patterns errors"], features: Array, is_real: Array
) -> Int[Array, " errors"]:
    """The errors by pattern, so that every batch spans them all, whatever the order of the rows."""
    group = jnp.where(members.any(0), members.argmax(0), len(members))
    return jnp.argsort(jnp.where(is_real, group + jnp.tanh(features[:, 0]) / 2, jnp.inf)[:SAMPLED_ERRORS])
