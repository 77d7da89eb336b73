"""Audits of embeddings and plain tables, with or without concepts."""

import jax
import numpy as np
import pytest
from scipy.special import softmax

import cbslice_jax as cb
from experiments.false_alarms import confirms_embeddings
from tests.fixtures import signs

KEY, ROWS = jax.random.key(0), 2000
MEANS = np.random.default_rng(0).normal(size=(4, 48)) * 0.6
SMUDGE = np.random.default_rng(1).normal(size=48)
SMUDGED = np.arange(ROWS) < 120


def classifier(seed=0):
    """A smudge adds a direction to the embeddings, and makes the classifier take a row for the next class."""
    rng = np.random.default_rng(seed)
    labels = rng.integers(4, size=ROWS)
    embeddings = MEANS[(labels + SMUDGED) % 4] + rng.normal(size=(ROWS, 48))
    probabilities = softmax(embeddings @ MEANS.T - (MEANS**2).sum(1) / 2, axis=1)
    return {
        "labels": labels,
        "probabilities": probabilities,
        "embeddings": embeddings + np.outer(SMUDGED, SMUDGE),
    }


def table():
    rng = np.random.default_rng(0)
    labels, site = rng.integers(2, size=ROWS), rng.choice(list("ABCD"), ROWS)
    is_wrong = rng.random(ROWS) < np.where(site == "C", 0.6, 0.05)
    return {"labels": labels, "predictions": labels ^ is_wrong, "metadata": {"site": site}}


def test_a_pattern_in_embeddings_is_found_named_saved_and_flags_new_rows(tmp_path):
    texts = [f"a review{' sent from my phone' * smudged}" for smudged in SMUDGED.tolist()]
    phrases = {"smudged": SMUDGE} | {
        f"other {n}": np.random.default_rng(n + 2).normal(size=48) for n in range(20)
    }
    report = cb.audit(KEY, **classifier(), phrases=phrases, texts=[text.ljust(40, ".") for text in texts])
    first = report.to_dict()["slices"][0]
    assert SMUDGED[report.assignment == 0].all() and first["size"] > 90
    assert (first["kind"], first["confirmed"], first["keywords"]) == ("pattern", True, [])
    assert first["words"][0] == "smudged" and any("sent from my" in each for each in first["words"])
    assert "Slice 0: “smudged”" in str(report)
    assert "concept" not in str(report) and "encoder" not in report.to_html()

    report.save(tmp_path / "out")
    loaded, new = cb.load(tmp_path / "out"), classifier(seed=1)["embeddings"]
    flagged = loaded.covers(embeddings=new)[:, 0]
    assert flagged[SMUDGED].mean() > 0.5 and flagged[~SMUDGED].mean() < 0.01
    np.testing.assert_array_equal(loaded.training_weights(embeddings=new) > 1, flagged)
    assert np.mean(loaded.assign(embeddings=new).assignment[SMUDGED] == 0) > 0.7
    with pytest.raises(ValueError, match="formed in embeddings"):
        loaded.covers(labels=np.zeros(5, int))


def test_embeddings_show_a_cause_that_the_logits_do_not_and_concepts_still_explain_it():
    data, rng = signs.signs(), np.random.default_rng(0)
    data["concept_logits"][SMUDGED] = signs.signs(1)["concept_logits"][SMUDGED]
    embeddings = rng.normal(size=(ROWS, 48)) + np.outer(SMUDGED, SMUDGE)
    score, found = signs.f1(signs.audit(data, embeddings=1e-4 * embeddings), data, SMUDGED)
    assert score > 0.9 and (found["confirmed"], found["cause"]) == (True, "concepts")


def test_a_plain_table_gives_rules_and_can_be_compared():
    before, at_c = cb.audit(KEY, **table()), table()["metadata"]["site"] == "C"
    findings = before.to_dict()
    assert [(found["rule"], found["confirmed"]) for found in findings["slices"]] == [("site is C", True)]
    assert (findings["concept_names"], findings["slices"][0]["rule_terms"][0]["fact"]) == ([], 2)
    for rows in (before.mask(0), before.mask("site is C"), before.covers(metadata=table()["metadata"])[:, 0]):
        np.testing.assert_array_equal(rows, at_c)
    after = cb.audit(
        KEY, **table() | {"predictions": np.where(at_c, table()["labels"], table()["predictions"])}
    )
    assert cb.compare(before, after).to_dict()["slices"][0]["verdict"] == "better"
    assert cb.compare(after, before).got_worse


def test_a_probability_serves_as_the_prediction_and_its_threshold_is_stated():
    rows = table()
    chances, names = np.where(rows.pop("predictions"), 0.45, 0.1), np.array(["no", "yes"])[rows.pop("labels")]
    report = cb.audit(KEY, labels=names, probabilities=chances, threshold=0.4, **rows)
    np.testing.assert_array_equal(report.predictions, table()["predictions"])
    assert "predicted yes where its probability is at least 0.4" in str(report)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"embeddings": np.zeros((ROWS, 8193), np.float32)}, "the limit is 8,192"),
        ({"embeddings": np.zeros((5, 8))}, "one vector for each of 2000 rows"),
        ({"embeddings": np.full((ROWS, 8), np.nan)}, "NaN or infinity at row 0"),
        ({"probabilities": np.full((ROWS, 4), 3.0)}, "take their softmax"),
        ({"probabilities": np.full((ROWS, 4), 0.1)}, "do not add up"),
        ({"probabilities": None}, "neither a head nor predictions"),
        ({"phrases": {"fog": np.zeros(3)}}, "vectors of 48 numbers"),
        ({"concepts": np.zeros((ROWS, 2))}, "needs concept_logits"),
        ({"config": cb.Config.paper()}, "needs concepts"),
    ],
)
def test_mistakes_are_named(changes, message):
    with pytest.raises(ValueError, match=message):
        cb.audit(KEY, **classifier() | changes)


def test_embeddings_that_are_only_noise_are_rarely_confirmed():
    assert sum(confirms_embeddings(np.random.default_rng(seed)) for seed in range(20)) <= 1
