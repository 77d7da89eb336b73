"""Tests whether a rule's rows fail more often than the others, in a way that allows for the search.

Fisher's exact test gives the chance of so many errors if a row's facts and label have no bearing on whether
it fails. Each p-value is multiplied by a factor for its rule, and the inverses of the factors of all rules
that could be written add up to less than 1 − `PATTERNS_SHARE`. So it holds however the rules were chosen.
"""

import math
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.scipy.special import gammaln, xlogy
from jaxtyping import Array, Bool, Float, Int, UInt32

from cbslice_jax._core.rules.rules import MAX_CONDITIONS, Rules
from cbslice_jax._core.rules.search import Conditions, contrast, unpack
from cbslice_jax._core.support.blocks import for_each, sums_by, take
from cbslice_jax._core.support.numerics import ratio

SIGNIFICANCE = 0.05
PATTERNS_SHARE = 0.4
TAIL_TERMS = 512
ROUNDS = 3
"""Each round sets aside the rules that the last one confirmed."""


class Sizes(NamedTuple):
    """How many concepts, metadata tests and classes rules can choose from."""

    concepts: int
    tests: int
    classes: int


class Tally(NamedTuple):
    """A slice's rows and errors, those that it is compared with, and how many independent subjects it has."""

    rows: Float[Array, "*slices"]
    errors: Float[Array, "*slices"]
    usual_rate: Float[Array, "*slices"]
    subjects: Float[Array, "*slices"]
    log_p: Float[Array, "*slices"]


def log_factor(terms: int, tests: int, has_label: bool, sizes: Sizes) -> float:
    """Log of the weighted Bonferroni factor of a rule with so many terms, of which `tests` are on metadata.

    Half of the budget goes to rules with a label. Of each half, 1 / ((t + 1)(t + 2)) is shared by the rules
    with t terms. Where there is metadata, 1 / 2^(m + 1) of that goes to those with m metadata terms.
    """
    alike = math.comb(sizes.concepts, min(max(terms - tests, 0), sizes.concepts)) * 2**terms
    alike *= math.comb(sizes.tests, min(tests, sizes.tests)) * 2 ** (tests + 1) if sizes.tests else 1
    return math.log(2 * (terms + 1) * (terms + 2) * alike * (sizes.classes if has_label else 1))


def log_fisher(hits: Array, size: Array, all_hits: Array, all_size: Array) -> Float[Array, ""]:
    """Log of the chance that `size` rows drawn at random hold `hits` errors or more; 0 if that is usual."""
    misses, other_hits = size - hits, all_hits - hits
    other_misses = all_size - size - other_hits
    margins = jnp.stack([size, all_size - size, all_hits, all_size - all_hits])
    cells = jnp.stack([hits, misses, other_hits, other_misses, all_size])
    first = _stirling(margins).sum() - _stirling(cells).sum() - contrast(hits, size, all_hits, all_size)
    more = jnp.arange(TAIL_TERMS, dtype=hits.dtype)
    ratios = (
        jnp.maximum(misses - more, 0)
        / (hits + more + 1)
        * (jnp.maximum(other_hits - more, 0) / (other_misses + more + 1))
    )
    terms = jnp.cumprod(ratios)
    # The ratios fall, so a geometric series bounds the rest.
    tail = 1 + terms.sum() + terms[-1] * ratios[-1] / jnp.maximum(1 - ratios[-1], 1e-9)
    return jnp.where(hits * all_size > size * all_hits, jnp.minimum(first + jnp.log(tail), 0), 0)


def _stirling(count: Float[Array, "*counts"]) -> Float[Array, "*counts"]:
    """log n! − (n log n − n). In float32, the factorials of large counts would cancel to noise."""
    series = jnp.log(2 * math.pi * count) / 2 + 1 / (12 * count)
    return jnp.where(count < 16, gammaln(count + 1) - xlogy(count, count) + count, series)


def test_rules(conditions: Conditions, rules: Rules, subjects: Int[Array, " rows"] | None) -> Tally:
    """Each rule against the rows outside the other confirmed ones, and without those of worse ones.

    A large failure raises the rate that others must beat. Setting it aside needs a first confirmation
    against all rows, so a model without any failure is no likelier to get one.
    """
    bits, has_rule = conditions.meeting(conditions.numbers(rules)), ~rules.is_empty
    rows, errors = conditions.tally(bits), conditions.tally(bits & conditions.errors)
    rates, factors = ratio(errors, rows), _log_factors(conditions, rules)

    def union(chosen: Bool[Array, " slices"]) -> UInt32[Array, " words"]:
        return jnp.bitwise_or.reduce(jnp.where(chosen[:, None], bits, 0))

    def retest(_: object, last: Tally) -> Tally:
        confirmed = has_rule & (last.log_p <= math.log(SIGNIFICANCE))

        def test(index: Int[Array, ""]) -> Tally:
            own = take(bits, index)
            inside = own & ~union(confirmed & (rates > take(rates, index)))
            outside = conditions.rows & ~own & ~union(confirmed)
            sets = jnp.stack([inside, outside])
            size, hits = conditions.tally(sets), conditions.tally(sets & conditions.errors)
            log_p, counted = log_fisher(hits[0], size[0], hits.sum(), size.sum()), take(rows, index)
            if subjects is not None:
                size, failed = _by_subject(conditions, jnp.stack([inside, outside, own]), subjects)
                within, without = jnp.floor(failed[0] + 1e-3), jnp.ceil(failed[1] - 1e-3)
                by_subject = log_fisher(within, size[0], within + without, size[:2].sum())
                log_p, counted = jnp.maximum(log_p, by_subject), size[2]
            usual_rate = ratio(hits[1], conditions.tally(outside))
            log_p = jnp.minimum(log_p + take(factors, index), 0)
            return Tally(take(rows, index), take(errors, index), usual_rate, counted, log_p)

        return for_each(test, has_rule, block=1)

    return lax.fori_loop(0, ROUNDS, retest, Tally(*(jnp.zeros_like(rows) for _ in Tally._fields)))


def _log_factors(conditions: Conditions, rules: Rules) -> Float[Array, " slices"]:
    concepts, places = conditions.num_concepts, MAX_CONDITIONS + 1
    sizes = Sizes(concepts, conditions.num_facts - concepts, conditions.num_classes)
    table = [
        log_factor(terms, tests, bool(label), sizes) for terms, tests, label in np.ndindex(places, places, 2)
    ]
    terms, tests = (rules.concept >= 0).sum(1), (rules.concept >= concepts).sum(1)
    return jnp.float32(table).reshape(places, places, 2)[terms, tests, jnp.int32(rules.label >= 0)]


def _by_subject(
    conditions: Conditions, sets: UInt32[Array, "sets words"], subjects: Int[Array, " rows"]
) -> tuple[Float[Array, " sets"], Float[Array, " sets"]]:
    """Each set's subjects, and how many fail. Each fails by the share of its rows there that do."""
    flags = unpack(jnp.concatenate([sets, sets & conditions.errors]), len(subjects)).T.astype(jnp.float32)
    count = len(subjects) * conditions.devices.size
    sums = conditions.devices.total(sums_by(take(subjects, conditions.order), flags, count))
    rows, errors = jnp.split(sums, 2, 1)
    return (rows > 0).sum(0, dtype=jnp.float32), ratio(errors, rows).sum(0)
