import jax
import numpy as np
import pytest

import cbslice_jax as cb
from tests.fixtures import signs
from tests.fixtures.toys import ERRORS, LARGE_RED_BALLS, SHINY_BLUE_BOXES, toys


def findings_for(data, rows):
    assignment = np.full(len(data["labels"]), -1)
    assignment[rows] = 0
    return cb.audit(jax.random.key(0), **data, assignment=assignment).to_dict()


def cause_of(rows, **changes):
    return findings_for(toys() | changes, rows)["slices"][0]


def named(found):
    return [(each["concept"], each["kind"], each["misread"]) for each in found["culprits"]]


def test_a_misread_concept_is_named():
    found = cause_of(SHINY_BLUE_BOXES)
    assert (found["cause"], found["repaired"], found["repaired_by_culprits"]) == ("concepts", 1, 1)
    # Either correction alone makes a tie, which the bias settles in favour of the box.
    assert named(found) in ([("round", "false positive", 1)], [("square", "false negative", 1)])


def test_right_concepts_blame_the_head():
    found = cause_of(LARGE_RED_BALLS)
    assert (found["cause"], found["concepts_right"], found["repaired"]) == ("head", 1, 0)


def test_corrections_that_do_not_help_blame_the_head():
    logits = toys()["concept_logits"]
    logits[LARGE_RED_BALLS, 5] *= -1
    found = cause_of(LARGE_RED_BALLS, concept_logits=logits)
    assert (found["cause"], found["reason"]) == ("head", "not_repaired")


def test_half_of_each_is_unclear():
    found = cause_of(slice(40))
    assert (found["cause"], found["repaired"]) == ("unclear", 0.5)


@pytest.mark.parametrize("unknown", [np.s_[:], np.s_[:ERRORS], np.s_[:, 2:4]])
def test_missing_annotations_never_blame_the_head(unknown):
    concepts = toys()["concepts"]
    concepts[unknown] = np.nan
    assert cause_of(SHINY_BLUE_BOXES, concepts=concepts)["reason"] == "few_annotations"


def test_a_mostly_unannotated_culprit_never_blames_the_head():
    concepts = toys()["concepts"]
    concepts[np.arange(400) % 10 > 0, 2:4] = np.nan
    assert cause_of(SHINY_BLUE_BOXES, concepts=concepts)["reason"] == "few_annotations"
    concepts = toys()["concepts"]
    concepts[:, 5] = np.nan
    assert cause_of(LARGE_RED_BALLS, concepts=concepts)["cause"] == "head", "shiny is irrelevant"


def leaky(misread_rows, rows=400):
    """The class is "a and b", but the head reads it from how strong a is."""
    rng = np.random.default_rng(0)
    concepts = np.repeat([[1, 1], [1, 0], [0, 0], [0, 1]], [100, 200, 50, 50], axis=0)[:rows]
    logits = np.repeat([[12, 2], [2, -2], [-2, -2], [-2, 2]], [100, 200, 50, 50], axis=0)[:rows]
    logits = logits + rng.normal(0, 0.2, logits.shape)
    logits[:misread_rows, 0] = -2
    head = cb.LinearHead(np.array([[1.0], [0.5]]), np.array([-7.0]), inputs="logits")
    data = {"head": head, "concept_logits": logits, "concepts": concepts, "labels": concepts.all(axis=1)}
    return findings_for(data | {"concept_names": ["a", "b"]}, slice(misread_rows))


def test_leakage_is_measured_and_peers_correct_instead():
    findings = leaky(misread_rows=20)
    assert findings["leakage"] == pytest.approx(80 / 380)
    # The typical logit of a is too weak for the 80 correct rows of class 1, among 380 correct rows.
    assert findings["corrections"][0]["broken"] == pytest.approx(80 / 380)
    assert not findings["corrections"][0]["trusted"]
    found = findings["slices"][0]
    assert (found["cause"], found["correction"]) == ("concepts", "peers")
    assert named(found) == [("a", "false negative", 1)]


def test_without_a_valid_correction_the_cause_is_unclear():
    found = leaky(misread_rows=80, rows=250)["slices"][0]
    assert (found["cause"], found["reason"]) == ("unclear", "leakage")


def test_a_stand_in_speaks_only_for_classes_that_it_knows():
    headless = {"head": None, "stand_in_inputs": "hard"}
    assert cause_of(SHINY_BLUE_BOXES, **headless)["cause"] == "concepts"
    assert cause_of(LARGE_RED_BALLS, **headless)["cause"] == "head"
    never = np.minimum(toys()["predictions"], 2)
    assert cause_of(toys()["labels"] == 3, predictions=never, **headless)["reason"] == "weak_stand_in"


def test_an_untrusted_stand_in_tests_nothing():
    noise = np.random.default_rng(0).permutation(toys()["predictions"])
    findings = findings_for(
        toys() | {"head": None, "stand_in_inputs": "hard", "predictions": noise}, slice(50)
    )
    assert findings["slices"][0]["reason"] == "weak_stand_in"
    assert findings["corrections"] == [], "no claim about leakage"


def test_rows_that_are_right_by_luck_are_no_leak():
    rng = np.random.default_rng(0)
    concepts = rng.random((2000, 5)) < 0.5
    labels = (concepts.sum(1) >= 3) ^ (rng.random(2000) < 0.3)
    logits = np.where(concepts ^ (rng.random((2000, 5)) < 0.25), 40.0, -40.0)
    head = cb.LinearHead(np.full((5, 1), 4.0), np.array([-10.0]), inputs="probs")
    data = {"head": head, "concept_logits": logits, "concepts": concepts, "labels": labels}
    assert findings_for(data, slice(100))["leakage"] == 0


def test_a_group_is_corrected_only_where_the_named_value_is_misread():
    """Each shape is read as the next in a quarter of these rows, so no few values repair them all."""
    data = signs.signs(noise=lambda rng, shape: rng.normal(0, 0.3, shape))
    data["concept_logits"][:200, :4] = np.roll(data["concept_logits"][:200, :4], 1, axis=1)
    found = findings_for(data, slice(200))["slices"][0]
    named = [signs.NAMES.index(each["concept"]) for each in found["culprits"]]
    misreads_one = ((data["concept_logits"] > 0) != data["concepts"])[:200, named].any(1)
    assert found["repaired_by_culprits"] == pytest.approx(misreads_one.mean(), abs=1e-5)
