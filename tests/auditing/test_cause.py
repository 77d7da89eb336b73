import numpy as np
import pytest

import cbslice_jax as cb
from cbslice_jax.auditing.cause import diagnose
from cbslice_jax.auditing.corrections import find_corrections
from cbslice_jax.auditing.dataset import check_dataset
from tests.fixtures.toys import ERRORS, LARGE_RED_BALLS, SHINY_BLUE_BOXES, checked, toys


def cause_of(data, rows):
    members = np.arange(len(data.labels))[rows]
    assert data.is_error[members].all()
    return diagnose(data, find_corrections(data), members)


def test_a_misread_concept_is_named():
    found = cause_of(checked(), SHINY_BLUE_BOXES)
    assert (found.cause, found.repaired, found.repaired_by_culprits) == ("concepts", 1, 1)
    # Either correction alone makes a tie, which the bias settles in favour of the box.
    assert found.culprits in (((2, True, 1.0),), ((3, False, 1.0),))


def test_right_concepts_blame_the_head():
    found = cause_of(checked(), LARGE_RED_BALLS)
    assert (found.cause, found.concepts_right, found.repaired) == ("head", 1, 0)


def test_corrections_that_do_not_help_blame_the_head():
    logits = toys()["concept_logits"]
    logits[LARGE_RED_BALLS, 5] *= -1
    found = cause_of(checked(concept_logits=logits), LARGE_RED_BALLS)
    assert (found.cause, found.reason) == ("head", "not_repaired")


def test_half_of_each_is_unclear():
    found = cause_of(checked(), slice(40))
    assert (found.cause, found.repaired) == ("unclear", 0.5)


@pytest.mark.parametrize("unknown", [np.s_[:], np.s_[:ERRORS], np.s_[:, 2:4]])
def test_missing_annotations_never_blame_the_head(unknown):
    concepts = toys()["concepts"]
    concepts[unknown] = np.nan
    assert cause_of(checked(concepts=concepts), SHINY_BLUE_BOXES).reason == "few_annotations"


def leaky(misread_rows):
    """The class is "a and b", but the head reads it from how strong a is."""
    rng = np.random.default_rng(0)
    concepts = np.repeat([[1, 1], [1, 0], [0, 0], [0, 1]], [100, 200, 50, 50], axis=0)
    logits = np.repeat([[12, 2], [2, -2], [-2, -2], [-2, 2]], [100, 200, 50, 50], axis=0)
    logits = logits + rng.normal(0, 0.2, logits.shape)
    logits[:misread_rows, 0] = -2
    head = cb.LinearHead(np.array([[1.0], [0.5]]), np.array([-7.0]), inputs="logits")
    return check_dataset(head, logits, concepts, concepts.all(axis=1))


def test_leakage_is_measured_and_peers_correct_instead():
    data = leaky(misread_rows=20)
    typical = find_corrections(data)[0]
    assert typical.broken == pytest.approx(80 / 380)
    assert not typical.trusted
    found = cause_of(data, slice(20))
    assert (found.cause, found.correction, found.culprits) == ("concepts", "peers", ((0, False, 1.0),))


def test_without_a_valid_correction_the_cause_is_unclear():
    data = leaky(misread_rows=80)
    data = data._replace(**{name: getattr(data, name)[np.r_[:250]] for name in (*data._fields[1:6], "facts")})
    found = cause_of(data, slice(80))
    assert (found.cause, found.reason) == ("unclear", "leakage")


def test_an_untrusted_stand_in_tests_nothing():
    data = checked(head=None, stand_in_inputs="hard")
    assert cause_of(data, SHINY_BLUE_BOXES).cause == "concepts"
    data = data._replace(stand_in=data.stand_in._replace(trusted=False))
    assert cause_of(data, SHINY_BLUE_BOXES).reason == "weak_stand_in"


def test_a_mostly_unannotated_culprit_never_blames_the_head():
    concepts = toys()["concepts"]
    concepts[np.arange(400) % 10 > 0, 2:4] = np.nan
    assert cause_of(checked(concepts=concepts), SHINY_BLUE_BOXES).reason == "few_annotations"
    concepts = toys()["concepts"]
    concepts[:, 5] = np.nan
    assert cause_of(checked(concepts=concepts), LARGE_RED_BALLS).cause == "head", "shiny is irrelevant"


def test_a_stand_in_blames_the_head_only_for_classes_that_it_knows():
    data = checked(head=None, stand_in_inputs="hard")
    assert cause_of(data, LARGE_RED_BALLS).cause == "head"
    untrusted = data._replace(stand_in=data.stand_in._replace(trusted=False))
    assert cause_of(untrusted, LARGE_RED_BALLS).reason == "weak_stand_in"
    assert find_corrections(untrusted) == [], "no claim about leakage"

    predictions = toys()["predictions"]
    never = checked(head=None, stand_in_inputs="hard", predictions=np.minimum(predictions, 2))
    assert cause_of(never, never.labels == 3).reason == "weak_stand_in"


def test_rows_that_are_right_by_luck_are_no_leak():
    rng = np.random.default_rng(0)
    concepts = rng.random((2000, 5)) < 0.5
    labels = (concepts.sum(1) >= 3) ^ (rng.random(2000) < 0.3)
    logits = np.where(concepts ^ (rng.random((2000, 5)) < 0.25), 40.0, -40.0)
    head = cb.LinearHead(np.full((5, 1), 4.0), np.array([-10.0]), inputs="probs")
    assert find_corrections(check_dataset(head, logits, concepts, labels))[0].broken == 0
