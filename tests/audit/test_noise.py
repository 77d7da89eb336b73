"""Findings and fixes where some annotations or labels are wrong."""

import jax
import numpy as np
import pytest

import cbslice_jax as cb
from tests.fixtures import signs
from tests.fixtures.toys import ERRORS, LARGE_RED_BALLS, SHINY_BLUE_BOXES, audited, main_slice, toys

KEY = jax.random.key(0)


@pytest.mark.parametrize("seed", range(3))
def test_wrong_annotations_are_measured_and_change_no_cause(seed):
    concepts = toys()["concepts"]
    report = audited(concepts=np.abs(concepts - (np.random.default_rng(seed).random(concepts.shape) < 0.1)))
    causes = [main_slice(report, rows)["cause"] for rows in (SHINY_BLUE_BOXES, LARGE_RED_BALLS)]
    assert causes == ["concepts", "head"]
    findings = report.to_dict()
    assert np.mean(findings["annotation_noise"]) == pytest.approx(0.1, abs=0.03)
    assert findings["corrections"][0]["broken"] > 0.1
    assert "of annotations look wrong" in " ".join(str(report).split())


def test_clean_rows_have_no_noise_and_a_rare_combination_is_no_suspect():
    findings = audited().to_dict()
    assert (findings["suspect_labels"], max(findings["annotation_noise"])) == ([], 0)


def test_slips_in_the_labels_are_one_finding_and_are_never_weighted_up():
    data, rng = (
        signs.fog(signs.signs(noise=lambda rng, shape: rng.normal(size=shape)), slice(120)),
        np.random.default_rng(0),
    )
    is_wrong = rng.random(signs.ROWS) < 0.03
    labels = np.where(is_wrong, (data["labels"] + rng.integers(1, 12, signs.ROWS)) % 12, data["labels"])
    report = signs.audit(data, labels=labels)
    findings = report.to_dict()
    assert findings["suspect_labels"] == np.flatnonzero(is_wrong & (report.predictions != labels)).tolist()
    assert {found["cause"] for found in findings["slices"] if found["confirmed"]} == {"concepts"}
    assert (report.training_weights()[findings["suspect_labels"]] == 1).all()
    weights = report.training_weights(data["concepts"], labels, concept_logits=data["concept_logits"])
    assert weights[is_wrong].max() == 1 < weights.max()
    assert "Labels to check" in report.to_html()


def test_one_systematic_mistake_is_a_slice_that_blames_the_labels():
    data = signs.signs(noise=lambda rng, shape: rng.normal(size=shape))
    labels, rows = data["labels"].copy(), np.flatnonzero(data["labels"] == 3)[:14]
    labels[rows] = 7
    report = signs.audit(data, labels=labels)
    found = main_slice(report, rows)
    assert (found["size"], found["confirmed"], found["cause"]) == (14, True, "labels")
    assert (report.training_weights() == 1).all()


def test_a_minority_that_the_concepts_cannot_tell_apart_is_no_suspect():
    """Few blond people are men, but among the others the concepts say nothing of the label."""
    rng = np.random.default_rng(0)
    concepts = rng.random((400, 6)) < [0.3, 0, 0, 0, 0, 0]
    labels = np.int32(rng.random(400) < np.where(concepts[:, 0], 0.07, 0.5))
    report = audited(concepts=concepts, labels=labels, predictions=None)
    assert report.to_dict()["suspect_labels"] == []


def test_default_weights_add_at_most_half_of_the_rows():
    report, rows = audited(), [toys()[name][: ERRORS + 10] for name in ("concepts", "labels")]
    assert report.training_weights(*rows).sum() == pytest.approx(1.5 * (ERRORS + 10))
    assert report.training_weights(*rows, weight=4).max() == 4


def test_a_repair_that_would_cost_accuracy_is_made_only_for_the_worst_slice():
    """The label is mostly the background, so the head can help the minority only at the others' cost."""
    rng = np.random.default_rng(0)
    labels = rng.integers(2, size=2000)
    concepts = np.float32(np.c_[labels, labels ^ (rng.random(2000) < 0.1)])
    logits = (2 * concepts - 1) * [1, 6] + rng.normal(size=(2000, 2))
    rows = cb.LinearHead(np.float32([[2], [0.36]]), inputs="logits"), logits, concepts, labels
    kept, traded = (cb.repair(KEY, *rows, favour=favour) for favour in ("overall", "worst"))
    np.testing.assert_array_equal(kept.head.weight, rows[0].weight)
    assert (kept.comparison.to_dict()["broken"], kept.comparison.to_dict()["repair"]["weight"]) == (0, None)
    found = traded.comparison.to_dict()
    assert found["slices"][0]["errors_after"] < found["slices"][0]["errors_before"] / 2
    assert "at a price of" in " ".join(str(traded.comparison).split())


def test_one_wrong_annotation_does_not_blame_the_head():
    concepts, assignment = toys()["concepts"], np.where(np.arange(400) == SHINY_BLUE_BOXES.start, 0, -1)
    concepts[ERRORS:] = np.abs(concepts - (np.random.default_rng(0).random(concepts.shape) < 0.1))[ERRORS:]
    concepts[SHINY_BLUE_BOXES.start, 2:4] = 1, 0
    found = audited(concepts=concepts, assignment=assignment).to_dict()["slices"][0]
    assert (found["repaired"], found["cause"], found["reason"]) == (0, "unclear", "noise")
