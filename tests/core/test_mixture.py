import jax
import jax.numpy as jnp
import numpy as np
import pytest
from sklearn.mixture import GaussianMixture

import cbslice_jax as cb


@pytest.mark.filterwarnings("ignore:Best performing initialization did not converge")
@pytest.mark.parametrize("offset", [0, 10_000])
def test_em_and_posterior_match_scikit_learn(offset):
    rng = np.random.default_rng(0)
    centres = rng.normal(offset, 2, (3, 4))
    logits = rng.normal(centres[rng.integers(3, size=5000)], [0.5, 1, 1, 2]).astype(np.float32)
    start = cb.Mixture(np.log(np.full(3, 1 / 3, np.float32)), logits[:3], np.ones((3, 4), np.float32))
    reference = GaussianMixture(
        3,
        covariance_type="diag",
        max_iter=7,
        tol=0,
        weights_init=np.full(3, 1 / 3),
        means_init=np.float64(logits[:3]),
        precisions_init=np.ones((3, 4)),
    ).fit(np.float64(logits))

    fitted = cb.em(start, logits, steps=7)

    np.testing.assert_allclose(np.exp(fitted.log_weights), reference.weights_, rtol=1e-3)
    np.testing.assert_allclose(fitted.means, reference.means_, atol=2e-3)
    np.testing.assert_allclose(fitted.variances, reference.covariances_, rtol=1e-3)
    np.testing.assert_allclose(
        fitted.posterior(logits), reference.predict_proba(np.float64(logits)), atol=5e-3
    )
    np.testing.assert_allclose(
        cb.loss(fitted, {}, logits, {}).total, -reference.score(np.float64(logits)), rtol=1e-4
    )


def test_unknown_annotations_and_masked_rows_add_nothing():
    rng = np.random.default_rng(0)
    logits, targets = rng.normal(size=(6, 2)).astype(np.float32), np.float32(rng.random((6, 2)) < 0.5)
    mixture = cb.Mixture(np.zeros(3, np.float32), logits[:3], np.ones((3, 2), np.float32))
    head = cb.AuxiliaryHead(logits[3:], np.zeros(2, np.float32))
    first_only = cb.AuxiliaryHead(head.weight[:, :1], head.bias[:1])
    expected = cb.loss(mixture, {"true": first_only}, logits[:5], {"true": targets[:5, :1]})
    targets[:, 1], logits = np.nan, np.r_[logits[:5], np.full((1, 2), np.nan, np.float32)]

    def auxiliary(mixture):
        return cb.loss(mixture, {"true": head}, logits, {"true": targets}, mask=np.arange(6) < 5).auxiliary[
            "true"
        ]

    value, gradient = jax.value_and_grad(auxiliary)(mixture)
    np.testing.assert_allclose(value, expected.auxiliary["true"], rtol=1e-6)
    assert np.abs(gradient.means).min() > 0, "the auxiliary loss must reach the mixture through the posterior"


def test_a_prior_that_rules_out_a_slice_leaves_the_others_likelihood():
    mixture = cb.Mixture(jnp.log(jnp.array([0.25, 0.75])), jnp.array([[0.0], [2.0]]), jnp.ones((2, 1)))
    losses = cb.loss(mixture, {}, jnp.array([[1.0]]), {}, log_prior=jnp.array([[0.0, -1e30]]))
    np.testing.assert_allclose(losses.gmm, -np.log(0.25) + np.log(2 * np.pi) / 2 + 0.5, rtol=1e-6)
