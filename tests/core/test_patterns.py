"""The parts of the default's second step, each against an independent answer."""

from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.stats import chi2_contingency, norm
from sklearn.metrics import adjusted_rand_score

from cbslice_jax._core.mixture.density import Mixture
from cbslice_jax._core.patterns.behaviour import log_joint
from cbslice_jax._core.patterns.communities import Communities
from cbslice_jax._core.patterns.grip import FIRM, LOOSE, SPECIFIC, grip_of_rules
from cbslice_jax._core.patterns.mirror import asymmetry
from cbslice_jax._core.patterns.projection import Projection, spoilt_rows
from cbslice_jax._core.patterns.regions import held_out_cosines
from cbslice_jax._core.patterns.whitening import whitener
from cbslice_jax._core.rows import Rows
from cbslice_jax._core.sample import Sample
from cbslice_jax._core.support.numerics import full_precision

RNG = np.random.default_rng(0)


def run(function, *arguments):
    return jax.device_get(jax.jit(full_precision(function))(*arguments))


def units(rows):
    return np.float32(rows / np.linalg.norm(rows, axis=-1, keepdims=True))


def test_communities_are_the_planted_groups_and_padding_joins_none():
    groups = RNG.integers(4, size=300)
    points = units(4 * np.eye(4, 12)[groups] + RNG.normal(size=(300, 12)) / 2)
    found = run(
        lambda points: Communities()(points, jnp.int32(250), points, jnp.zeros(300, bool), 32), points
    )
    assert adjusted_rand_score(groups[:250], found[:250]) == 1
    assert (found[250:] == -1).all()


def test_a_member_does_not_shape_the_region_that_it_is_measured_against():
    points, members = units(RNG.normal(size=(20, 5))), np.arange(20) < 6
    expected = [row @ units(points[members & (np.arange(20) != i)].sum(0)) for i, row in enumerate(points)]
    np.testing.assert_allclose(run(held_out_cosines, points, members[None])[0], expected, atol=1e-5)


def test_whitened_rows_have_unit_covariance():
    rows = np.float32(RNG.normal(size=(500, 4)) @ RNG.normal(size=(4, 4)))
    whitened = rows @ run(whitener, rows.T @ rows / 500, 0.0)
    np.testing.assert_allclose(whitened.T @ whitened / 500, np.eye(4), atol=1e-3)


def test_unknown_features_are_marginalised():
    means, variances, point = (
        np.float32(RNG.normal(size=(3, 5))),
        np.float32(RNG.uniform(1, 2, (3, 5))),
        units(np.ones(5)),
    )
    scores, _ = run(log_joint, Mixture(np.zeros(3, np.float32), means, variances), point, np.arange(5) < 3)
    np.testing.assert_allclose(scores, norm.logpdf(point, means, variances**0.5)[:, :3].sum(1), rtol=1e-5)


def test_a_cause_has_no_mirror_image_and_heavy_noise_has_one():
    residuals = np.float32(RNG.standard_t(2.5, (2000, 6)))
    residuals[:40, 1] += 12
    members = np.stack([residuals[:, 0] > 4, np.arange(2000) < 40])
    sample = Sample(Rows(residuals, residuals, np.zeros(2000, int), np.zeros(2000, int)), None, 2000)
    noise, cause = run(lambda *rows: asymmetry(*rows, jnp.ones(2000), 2), residuals, members, sample)
    assert abs(noise) < 2.5 < 4 < cause


def spoilt_embeddings(errors):
    """A cause shifts the errors, which come first, and the 100 correct rows after them, along one axis."""
    embeddings = np.random.default_rng(0).normal(size=(1000, 40)).astype(np.float32)
    embeddings[: errors + 100, 0] += 8
    return embeddings, np.arange(1000) >= errors, np.arange(1000) < errors


def test_the_correct_rows_that_a_cause_spoils_are_found():
    embeddings, is_correct, is_error = spoilt_embeddings(25)
    places, is_spoilt = run(spoilt_rows, embeddings, is_correct, embeddings[is_error])
    assert set(places[:100]) == set(range(25, 125))
    assert is_spoilt.sum() == int(0.15 * 975)


def test_spoilt_rows_do_not_shrink_their_cause():
    """Whitened by all correct rows, the shift of 8 would come out below 4."""
    embeddings, is_correct, is_error = spoilt_embeddings(25)
    points = run(lambda *rows: Projection.of(*rows)(rows[0]), embeddings, is_correct, is_error)
    assert abs(points[:25, 0].mean() - points[125:, 0].mean()) > 6


@pytest.mark.parametrize(("errors", "axes"), [(2, 4), (30, 6), (110, 12), (800, 32)])
def test_the_axes_grow_with_the_root_of_the_errors(errors, axes):
    assert run(Projection.of, *spoilt_embeddings(errors)).matrix.any(0).sum() == axes


@pytest.mark.parametrize(
    ("size", "hits", "grade"), [(200, 40, LOOSE), (50, 20, SPECIFIC), (50, 40, FIRM), (400, 80, LOOSE)]
)
def test_a_narrow_rules_evidence_is_the_g_test_within_its_class(size, hits, grade):
    """The rule's class has 1,000 rows, and 50 errors outside the rule. The other class plays no part."""
    rows = np.arange(2000)
    is_error = (rows < hits) | (rows >= 950) & (rows < 1100)
    sample = SimpleNamespace(rows=SimpleNamespace(labels=rows // 1000), is_error=is_error)
    data = SimpleNamespace(sample=sample, sample_weights=np.ones(2000, np.float32), num_classes=2)
    found, fraction = divmod(run(lambda meets: grip_of_rules(data, meets, 40), rows[:, None] < size)[0], 1)
    table = [[hits, size - hits], [50, 950 - size]]
    g_test = chi2_contingency(table, correction=False, lambda_="log-likelihood").statistic
    assert (found, 1000 * fraction) == (grade, pytest.approx(g_test**0.5 * (size < 300), rel=0.01))
