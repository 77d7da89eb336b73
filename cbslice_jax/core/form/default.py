"""The default step 2: slices from failing rules and from the model's behaviour, in one mixture.

It starts with a component for each failing rule and with many small patterns, alternates EM with joining
those that share a cause, and ends with gradient steps on the CB-SLICE loss.
"""

import dataclasses
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import lax
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from cbslice_jax.core.data import Data, Rows, Sample, Status
from cbslice_jax.core.form.behaviour import Behaviour, Prior, View, geometric_mean, mean_square
from cbslice_jax.core.form.fit import Fit, auxiliary_targets
from cbslice_jax.core.form.loss import CATEGORICAL, AuxiliaryHead, Losses, losses_from
from cbslice_jax.core.form.merge import Pairs, merge
from cbslice_jax.core.form.mixture import Mixture
from cbslice_jax.core.form.optimise import Parameters, Training
from cbslice_jax.core.form.reference import Departure, Reference, whitener
from cbslice_jax.core.rules.rules import MAX_CONDITIONS, Rules
from cbslice_jax.core.rules.search import Conditions
from cbslice_jax.core.rules.seeds import FailingRules
from cbslice_jax.core.select import Selection
from cbslice_jax.core.support.blocks import sums_by
from cbslice_jax.core.support.numerics import IMPOSSIBLE, ratio

Posterior = Float[Array, "rows components"]


class _Errors(NamedTuple):
    """The sample of errors, and what stays fixed while components are fitted to it.

    Attributes:
      meets: which components' rules each error meets.
      rule_odds: what each rule adds for an error that meets it.
      usual_labels, usual_predictions: the classes' shares of all rows, and of the errors' predictions.
    """

    sample: Sample
    rules: Rules
    meets: Bool[Array, "rows components"]
    rule_odds: Float[Array, " components"]
    usual_labels: Float[Array, "classes 1"]
    usual_predictions: Float[Array, "classes 1"]


@dataclasses.dataclass(frozen=True, kw_only=True)
class FormFromBehaviour:
    """Groups errors by how their logits depart from those of correct rows, and by the rules that they meet.

    Attributes:
      capacity: the most slices to return.
      fewest: joining stops at this many components, if given; a full capacity is then no fault.
      max_errors: the most errors to fit; `None` is all.
      rules: finds the failing rules; `None` for none.
      hints: where rules have only the label to go on, those over the concepts that the model sees start
        patterns. They find combinations that the head gets wrong, but prove nothing, so they are not kept.
      patterns: how many patterns to start with. Too many is harmless, since they are joined.
      rounds, em_steps: rounds of joining, and iterations of EM before each.
      training: the gradient steps that follow.
      max_correct: the most correct rows to learn the reference from.
      shrinkage: of their covariance. Little, since a cause shows best where correct rows vary least.
      reluctance: see `Reference`.
      axes: the signatures' main axes to keep. The others hold mostly noise.
      blend_weight: the spread of a and b, in units of a signature's axis.
      prior_rows: each component's mean and classes behave as if it held this many more ordinary errors.
      variance_rows: the same for its variance, which otherwise collapses on a few near copies.
      inflation: multiplies the variances, since real noise has heavier tails than a Gaussian.
      scatter_odds: the log-odds that the background gains, so that a pattern takes only errors like its own.
      firmness: a rule's odds are 1 / its share of the rows, to this power. Above 1, it keeps the errors
        that a pattern explains about as well, since a rule says more.
      likeness: two components are joined if the cosine between their mean departures exceeds this.
      noise_floor: added to each one's coherence, so that two without a direction are never alike.
      rule_bonus: subtracted from that cosine for each nat by which a rule narrows down its class.
      min_size: a smaller pattern is scattered errors.
      metric_shrinkage: of the covariance within components, by which distances are measured after a round.
      learning_rate: Adam's, unless `training` has an optimiser.
    """

    capacity: int = 32
    fewest: int | None = None
    max_errors: int | None = 4096
    rules: FailingRules | None = FailingRules()
    hints: bool = True
    patterns: int = 16
    rounds: int = 2
    em_steps: int = 4
    training: Training = Training()
    max_correct: int = 8192
    shrinkage: float = 0.01
    reluctance: float = 0.5
    axes: int = 32
    blend_weight: float = 1.2
    prior_rows: float = 5.0
    variance_rows: float = 25.0
    inflation: float = 1.25
    scatter_odds: float = 1.0
    firmness: float = 2.0
    likeness: float = 0.6
    noise_floor: float = 0.03
    rule_bonus: float = 0.1
    min_size: int = 7
    metric_shrinkage: float = 0.1
    learning_rate: float = 0.03

    def __call__(
        self,
        key: PRNGKeyArray,
        data: Data,
        selection: Selection,
        rules: Int[Array, "rules places"] | None = None,
    ) -> Fit:
        """`rules` is the result of `find_rules`, if that is at hand."""
        (start_key, train_key), sample = jax.random.split(key), self._sample(data)
        narrowed, correct = (
            each._replace(rows=selection.narrow(each.rows, data.head.kinds))
            for each in (sample, data.correct(self.max_correct))
        )
        reference = Reference.of(correct, narrowed, data.num_classes, self.shrinkage, self.reluctance)
        departures = reference.departure(narrowed.rows)
        view = View.of(departures, sample.shares, self.axes, self.blend_weight)
        points = jnp.where(sample.is_real[:, None], view(departures), 0)
        directions = self._directions(view, departures, sample.shares)

        rules = self.find_rules(data) if rules is None else rules
        numbers, errors, resistance = self._lay_out(data, sample, rules)
        named = errors.rules.concept
        is_hint = ((named >= 0) & (named < sample.rows.logits.shape[1])).any(1) & ~data.is_annotated
        posterior, has_rule = self._start(start_key, points, errors), ~errors.rules.is_empty & ~is_hint
        is_full = has_rule.sum() >= self.rules.limit if self.rules and not self.fewest else False

        def regroup(number: Int[Array, ""], state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            posterior, has_rule, metric = state
            posterior = self._em(posterior, points @ metric, errors, has_rule)
            posterior, has_rule = merge(
                posterior,
                directions,
                errors.meets,
                has_rule,
                self.rule_bonus * resistance,
                threshold=self.likeness,
                floor=self.noise_floor,
                fewest=self.fewest or 1,
            )
            return self._scatter(posterior, has_rule), has_rule, self._metric(posterior, points)

        identity = jnp.eye(points.shape[1], dtype=points.dtype)
        posterior, has_rule, metric = lax.fori_loop(0, self.rounds, regroup, (posterior, has_rule, identity))
        features = points @ metric
        mixture, prior = self._maximise(posterior, features, errors, has_rule)
        targets = auxiliary_targets(self.training.auxiliary, data, selection, sample.rows)
        log_prior = prior.given(sample.rows, errors.meets | ~has_rule)
        mixture, losses, diverged = self._train(
            train_key, mixture, posterior, (features, targets, log_prior), sample.size
        )

        sizes = posterior.sum(0).at[0].set(0)
        merit, kept = lax.top_k(jnp.where(has_rule, sizes + len(posterior), sizes), self.capacity)
        is_full |= ((sizes > 0) | has_rule).sum() > self.capacity if not self.fewest else False
        behaviour = Behaviour(
            reference,
            view,
            metric,
            mixture,
            prior,
            jnp.where(merit > 0, kept, -1),
            numbers * has_rule[:, None],
            Pairs.of(posterior, directions).coherence,
            ~(jnp.isnan(sample.rows.concepts).all(1) & sample.is_real).any(),
        )
        return Fit(
            behaviour, losses, sample.size, Status.DIVERGED.value * diverged | Status.FULL.value * is_full
        )

    def _directions(self, view: View, departures: Departure, shares: Array) -> Float[Array, "rows _"]:
        """Each error's departure as a unit vector, with and without its blend."""
        (signature, blend), residual = view.parts(departures), departures.residual
        size = geometric_mean(mean_square(residual), shares) * residual.shape[1] / signature.shape[1]
        both = jnp.concatenate([signature, blend, residual / jnp.sqrt(size)], 1)
        return both / jnp.sqrt(both.shape[1] * mean_square(both))

    @property
    def is_brief(self) -> bool:
        """Whether fitting takes under a second even in unoptimised code, however many rows there are."""
        steps = self.training.epochs * (self.training.batches_per_epoch or math.inf)
        return (self.max_errors or math.inf) * self.capacity <= 2**19 and steps <= 128

    def find_rules(self, data: Data) -> Int[Array, "rules places"]:
        """The failing rules, as numbers of conditions."""
        if self.rules is None:
            return jnp.zeros((0, MAX_CONDITIONS), jnp.int32)
        sample = self._sample(data)
        return self.rules(*self._searched(data, sample.rows), sample.rows.labels, sample.is_real)

    def _sample(self, data: Data) -> Sample:
        # Errors are seldom a quarter of the rows, and the time taken follows the sample's capacity.
        return data.errors(self.max_errors and min(self.max_errors, max(1024, data.num_rows // 4)))

    def _searched(self, data: Data, rows: Rows) -> tuple[Conditions, Int[Array, "rows facts"]]:
        if self.hints and rows.metadata is None:
            return data.seen_conditions, data.seen_facts(rows)
        return data.conditions, rows.facts

    def _lay_out(
        self, data: Data, sample: Sample, found: Int[Array, "rules places"]
    ) -> tuple[Int[Array, "components places"], _Errors, Array]:
        """The components: the background, the rules, and the patterns."""
        rows, dtype = sample.rows, sample.rows.logits.dtype
        conditions, facts = self._searched(data, rows)
        spare = max(self.patterns, self.capacity - len(found))
        numbers = jnp.pad(found, [(1, spare), (0, 0)])
        rules = conditions.rules(numbers)
        sizes = jnp.maximum(conditions.tally(conditions.meeting(found)), 1).astype(dtype)
        sizes, class_sizes = jnp.pad(sizes, (1, spare), constant_values=1), data.class_sizes[:, None] + 0.5
        narrowing = jnp.maximum(jnp.log(class_sizes / sizes), 0).astype(dtype)
        predictions = sums_by(rows.predictions, sample.is_real.astype(dtype), data.num_classes)[:, None] + 0.5
        errors = _Errors(
            sample,
            rules,
            rules.matches(facts, rows.labels),
            self.firmness * jnp.log(class_sizes.sum() / sizes).astype(dtype),
            (class_sizes / class_sizes.sum()).astype(dtype),
            predictions / predictions.sum(),
        )
        members = errors.meets * sample.shares[:, None]
        return numbers, errors, ratio((members * narrowing[rows.labels]).sum(0), members.sum(0))

    def _start(self, key: PRNGKeyArray, points: Float[Array, "rows features"], errors: _Errors) -> Posterior:
        """Each error is shared between its first rule and its nearest k-means++ centre, by direction."""
        is_real, units = errors.sample.is_real, points / jnp.sqrt(points.shape[1] * mean_square(points))
        claims = errors.meets & ~errors.rules.is_empty
        claims &= jnp.arange(claims.shape[1]) == claims.argmax(1)[:, None]

        def pick(nearest: Float[Array, " rows"], race: Float[Array, " rows"]) -> tuple[Array, Array]:
            distances = 1 - units @ units[(nearest * is_real / race).argmax()]
            return jnp.minimum(nearest, distances), distances

        races = jax.random.exponential(key, (self.patterns, len(points)), points.dtype)
        distances = lax.scan(pick, jnp.full_like(races[0], 2), races)[1]
        # Five errors a pattern, so that a few errors are not all scattered.
        in_use = jnp.arange(self.patterns)[:, None] < jnp.maximum(errors.sample.size // 5, 2)
        nearest = (
            jnp.where(in_use, distances, jnp.inf).argmin(0) + 1 + (self.rules.limit if self.rules else 0)
        )
        shares = jax.nn.one_hot(nearest, claims.shape[1], dtype=points.dtype).at[:, 0].set(0.1) + claims
        return shares / shares.sum(1, keepdims=True) * is_real[:, None]

    def _maximise(
        self, posterior: Posterior, features: Array, errors: _Errors, has_rule: Bool[Array, " components"]
    ) -> tuple[Mixture, Prior]:
        """The M-step: spherical Gaussians, and each component's odds for each label and prediction."""
        rows, width, sizes = errors.sample.rows, features.shape[1], posterior.sum(0)
        # A rule stays in use even if the sample missed all its errors.
        weights = jnp.maximum(sizes, 0.5 * has_rule).at[0].add(0.1)
        sums, squares = posterior.T @ features, posterior.T @ (features**2).sum(1)
        means = sums / (sizes + self.prior_rows)[:, None]
        scatter = jnp.maximum(squares - ((2 * sums - sizes[:, None] * means) * means).sum(1), 0) / width
        pooled = ratio(scatter.sum(), sizes.sum()) + 1e-3
        variance = self.inflation * (scatter + self.variance_rows * pooled) / (sizes + self.variance_rows)
        mixture = Mixture(
            jnp.where(weights > 0, jnp.log(weights / weights.sum()), IMPOSSIBLE),
            means,
            jnp.broadcast_to(variance[:, None], means.shape),
        )

        def odds(classes: Int[Array, " rows"], usual: Float[Array, "classes 1"]) -> Array:
            counts = sums_by(classes, posterior, len(usual))
            return jnp.log((counts / usual + self.prior_rows) / (sizes + self.prior_rows))

        by_label = jnp.where(has_rule, errors.rule_odds, odds(rows.labels, errors.usual_labels))
        by_label = by_label.at[:, 0].set(self.scatter_odds)
        return mixture, Prior(
            by_label, odds(rows.predictions, errors.usual_predictions), errors.rules.only(has_rule)
        )

    def _em(self, posterior: Posterior, features: Array, errors: _Errors, has_rule: Array) -> Posterior:
        def step(_: object, posterior: Posterior) -> Posterior:
            mixture, prior = self._maximise(posterior, features, errors, has_rule)
            log_prior = prior.given(errors.sample.rows, errors.meets | ~has_rule)
            return jax.nn.softmax(mixture.expanded(features) + log_prior) * errors.sample.is_real[:, None]

        return lax.fori_loop(0, self.em_steps, step, posterior)

    def _scatter(self, posterior: Posterior, has_rule: Bool[Array, " components"]) -> Posterior:
        """Gives the errors of small patterns to the background."""
        is_small = ((posterior.sum(0) < self.min_size) & ~has_rule).at[0].set(True)
        return jnp.where(is_small, 0, posterior).at[:, 0].set(jnp.where(is_small, posterior, 0).sum(1))

    def _metric(self, posterior: Posterior, points: Array) -> Float[Array, "features features"]:
        sizes, sums = posterior.sum(0), posterior.T @ points
        count, width = jnp.maximum(sizes.sum(), 1), points.shape[1]
        within = (points.T @ points - ratio(sums.T, sizes) @ sums) / count
        # The floor outweighs rounding, where the errors are copies of a few rows.
        within += 1e-3 * jnp.diag(1 + (points**2).sum(0) / count)
        return whitener(within, (width + self.metric_shrinkage * count) / (width + count))

    def _train(
        self,
        key: PRNGKeyArray,
        mixture: Mixture,
        posterior: Posterior,
        examples: tuple,
        count: Int[Array, ""],
    ) -> tuple[Mixture, Losses, Bool[Array, ""]]:
        """Adam on the CB-SLICE loss, with each auxiliary head starting at its targets' log-odds."""
        in_use = mixture.log_weights > IMPOSSIBLE

        def head(name: str, targets: Float[Array, "rows outputs"]) -> AuxiliaryHead:
            hits, misses = (posterior.T @ jnp.nan_to_num(values) + 0.5 for values in (targets, 1 - targets))
            weight = jnp.log(hits if name in CATEGORICAL else hits / misses)
            return AuxiliaryHead(weight, jnp.zeros_like(weight[0]))

        def as_mixture(parameters: Parameters) -> Mixture:
            log_weights = jax.nn.log_softmax(jnp.where(in_use, parameters.weights, IMPOSSIBLE))
            return Mixture(log_weights, parameters.means, jnp.exp(parameters.spreads))

        def objective(parameters: Parameters, batch: tuple, mask: Bool[Array, " batch"]) -> Losses:
            features, targets, log_prior = batch
            log_joint = as_mixture(parameters).expanded(features) + log_prior
            return losses_from(log_joint, parameters.heads, targets, self.training.aux_weight, mask)

        heads = {name: head(name, targets) for name, targets in examples[1].items()}
        start = Parameters(
            jnp.maximum(mixture.log_weights, -30), mixture.means, jnp.log(mixture.variances), heads
        )
        end, losses, diverged = self.training(
            key, start, objective, examples, count, optax.adam(self.learning_rate)
        )
        return as_mixture(end), losses, diverged
