"""The authors' PyTorch code gave these values in float64."""

import json
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pytest

import cbslice_jax as cb

REFERENCE = json.loads(Path(__file__).with_name("reference_values.json").read_text())
FIT = REFERENCE["mixture"]
LOGITS, CONCEPTS = np.float32(FIT["concept_logits"]), np.float32(FIT["concepts"])
MIXTURE = cb.Mixture(
    np.log(np.float32(FIT["weights"])), np.float32(FIT["means"]), np.float32(FIT["variances"])
)


def assert_matches(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("case", REFERENCE["ectp"]["cases"], ids=lambda case: case["name"])
def test_ectp(case):
    layers = [
        np.float32(case[name]) for name in ("hidden_weight", "hidden_bias", "weight", "bias") if name in case
    ]
    fast = (cb.LinearHead if len(layers) == 2 else cb.MLPHead)(*layers, inputs=case["inputs"])
    general = cb.Head(lambda values: fast.forward(values, None), inputs=case["inputs"])
    for head in (fast, general):
        assert_matches(cb.ectp(head, np.float32(REFERENCE["ectp"]["concept_logits"])), case["expected"])


def test_posterior_and_ecsa():
    assert_matches(MIXTURE.posterior(LOGITS), FIT["expected"]["posterior"])
    assert_matches(cb.ecsa(MIXTURE, LOGITS), FIT["expected"]["ecsa"])


def test_losses():
    heads = {
        name: cb.AuxiliaryHead(np.float32(FIT[key]["weight"]), np.float32(FIT[key]["bias"]))
        for name, key in (("true", "true_head"), ("predicted", "pred_head"))
    }
    targets = {"true": CONCEPTS, "predicted": LOGITS > 0}
    losses = cb.loss(MIXTURE, heads, LOGITS, targets, aux_weight=FIT["aux_weight"])
    assert_matches(
        [losses.gmm, losses.auxiliary["true"], losses.auxiliary["predicted"], losses.total],
        [FIT["expected"][f"{name}_loss"] for name in ("gmm", "true_concept", "pred_concept", "total")],
    )


def test_keywords_and_informativeness():
    members = cb.membership(MIXTURE.posterior(LOGITS))
    keywords = cb.keywords(members, cb.ecsa(MIXTURE, LOGITS), LOGITS, CONCEPTS, count=3)
    assert keywords.concept.tolist() == FIT["expected"]["top3_keywords"]
    actual = np.asarray(members).T @ CONCEPTS / np.asarray(members).sum(0)[:, None]
    assert_matches(keywords.actual, np.take_along_axis(actual, np.asarray(keywords.concept), 1))
    scores = cb.informativeness(members, LOGITS, jnp.array(FIT["predictions"]), FIT["num_classes"])
    assert_matches(scores, FIT["expected"]["informativeness"])


def test_metrics():
    posterior = MIXTURE.posterior(LOGITS)
    found = posterior.argmax(1), posterior.max(1), jnp.array(FIT["groups"]), 3
    assert_matches(cb.precision_at_k(*found), FIT["expected"]["precision_at_10"])
    assert_matches(cb.matched_group_frequency(*found), FIT["expected"]["matched_group_frequency"])
