import itertools

import jax
import jax.numpy as jnp
import numpy as np
from cbslice_jax.core.rows import Rows, Sample, positions, sample_errors
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import chi2_contingency

from cbslice_jax.core.rules.search import Conditions, contrast, pack
from cbslice_jax.core.rules.seeds import find_seeds
from cbslice_jax.core.support.sharding import Devices

ROWS, CONCEPTS = 1200, 24
seeded = settings(max_examples=15, deadline=None, derandomize=True)


@jax.jit
def seeds_of(concepts, is_error):
    rows = Rows(concepts, concepts, *jnp.zeros((2, ROWS), jnp.int32))
    sample = Sample(jax.tree.map(lambda array: array[positions(is_error)], rows), None, is_error.sum())
    return find_seeds(
        Conditions.of(rows, 2, Devices()),
        pack(is_error),
        pack(jnp.ones(ROWS, bool)),
        sample,
        2,
        capacity=6,
        limit=6,
    )


def rows_of(rules, index, concepts):
    used = np.asarray(rules.concept[index]) >= 0
    return (concepts[:, rules.concept[index][used]] == np.asarray(rules.value[index])[None, used]).all(1)


def test_contrast_is_half_the_g_statistic():
    for hits, size in itertools.product((8, 20), (20, 50)):
        table = [[hits, size - hits], [60 - hits, 940 - size + hits]]
        g = chi2_contingency(table, correction=False, lambda_="log-likelihood").statistic
        np.testing.assert_allclose(contrast(*jnp.float32([hits, size, 60, 1000])), g / 2, rtol=1e-4)
    assert contrast(*jnp.float32([1, 100, 60, 1000])) == 0


@seeded
@given(st.integers(0, 999))
def test_a_failing_conjunction_is_found_and_unknowns_match_nothing(seed):
    rng = np.random.default_rng(seed)
    concepts = np.where(rng.random((ROWS, CONCEPTS)) < 0.1, np.nan, rng.random((ROWS, CONCEPTS)) < 0.4)
    group = (concepts[:, rng.choice(CONCEPTS, 3, replace=False)] == [1, 1, 0]).all(1)
    seeds = seeds_of(concepts, group | (rng.random(ROWS) < 0.05))
    np.testing.assert_array_equal(rows_of(seeds.rules, 0, concepts), group)
    np.testing.assert_allclose(np.exp(-seeds.log_odds[0]), group.mean(), rtol=1e-5)


def test_two_failing_species_are_not_lumped_together():
    rng = np.random.default_rng(0)
    traits, species = np.float32(rng.random((30, CONCEPTS)) < 0.3), np.arange(ROWS) % 30
    traits[:, :2] = 0
    traits[[0, 1, 2], 0] = traits[[0, 1, 3], 1] = 1
    is_error = rng.random(ROWS) < np.where(species < 2, 0.8, 0.02)
    seeds = seeds_of(traits[species], is_error)
    first, second = (rows_of(seeds.rules, i, traits[species]) for i in (0, 1))
    assert sorted([*set(species[first]), *set(species[second])]) == [0, 1]
    gain = contrast(*jnp.float32([is_error[first].sum(), first.sum(), is_error.sum(), ROWS]))
    cost = (seeds.rules.concept[0] >= 0).sum() * np.log(4 * CONCEPTS)
    np.testing.assert_allclose(seeds.evidence[0], gain - cost, rtol=1e-4)


def test_random_errors_seldom_get_a_seed():
    rng = np.random.default_rng(0)
    found = [
        seeds_of(np.float32(rng.random((ROWS, CONCEPTS)) < 0.4), rng.random(ROWS) < 0.1) for _ in range(30)
    ]
    assert sum(not seeds.rules.is_empty.all() for seeds in found) <= 3


@seeded
@given(st.integers(0, 300))
def test_the_sample_holds_distinct_errors_from_the_whole_range(num_errors):
    rng = np.random.default_rng(num_errors)
    is_error, index = rng.permutation(300) < num_errors, np.arange(300)
    sample = jax.jit(sample_errors, static_argnums=0)(
        Devices(), np.float32(rng.random(50)), index, None, positions(is_error), num_errors
    )
    drawn = np.asarray(sample.rows)[: sample.size]
    assert len(set(drawn)) == min(num_errors, 50)
    assert is_error[drawn].all()
    assert np.diff(np.r_[0, np.cumsum(is_error)[drawn], num_errors]).max() <= 2 * -(-num_errors // 50)
