import dataclasses

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import cbslice_jax as cb
from cbslice_jax._inputs.values import bound_logits, logits_from_probabilities
from tests.fixtures.toys import BIAS, CLASSES, HEAD, WEIGHT, checked, toys

TOYS = toys()
LOGITS, CONCEPTS, LABELS, PREDICTIONS = (
    TOYS[key] for key in ("concept_logits", "concepts", "labels", "predictions")
)
NAMES = np.array(CLASSES)


def changed(array, place, value):
    array = array.astype(np.result_type(array, np.asarray(value)))
    array[place] = value
    return array


SAME_AS_PLAIN = {
    "names": {"labels": NAMES[LABELS], "predictions": NAMES[PREDICTIONS]},
    "names in bytes": {"labels": NAMES[LABELS].astype("S")},
    "names in capitals": {"labels": np.char.upper(NAMES[LABELS])},
    "names, order from the head": {
        "labels": NAMES[LABELS],
        "predictions": NAMES[PREDICTIONS],
        "class_names": None,
    },
    "column of labels": {"labels": LABELS[:, None]},
    "uint8 labels": {"labels": LABELS.astype(np.uint8)},
    "uint64 labels": {"labels": LABELS.astype(np.uint64)},
    "float labels": {"labels": LABELS.astype(float)},
    "indices as text": {"labels": LABELS.astype(str)},
    "lists": {"labels": LABELS.tolist(), "concept_logits": LOGITS.tolist(), "concepts": CONCEPTS.tolist()},
    "pandas": {
        "labels": pd.Series(NAMES[LABELS], dtype="category"),
        "concepts": pd.DataFrame(CONCEPTS, dtype="boolean"),
    },
    "nullable": {
        "labels": pd.Series(LABELS, dtype="Int64"),
        "concept_logits": pd.DataFrame(LOGITS).astype("Float32"),
    },
    "annotations a rounding above one": {"concepts": CONCEPTS * np.float32(1 + 2e-7)},
    "jax": {"labels": jnp.asarray(LABELS), "concepts": jnp.asarray(CONCEPTS, jnp.bfloat16)},
    "no predictions": {"predictions": None},
    "boolean annotations": {"concepts": CONCEPTS > 0},
    "yes/no annotations": {"concepts": np.where(CONCEPTS > 0, "Yes", " no")},
    "±1 annotations": {"concepts": (2 * CONCEPTS - 1).astype(np.int8)},
}


@pytest.mark.parametrize("form", SAME_AS_PLAIN)
def test_other_forms_give_the_same_rows(form):
    data = checked(**SAME_AS_PLAIN[form])
    for result, expected in zip(data.rows[:4], (LOGITS, CONCEPTS, LABELS, PREDICTIONS), strict=True):
        np.testing.assert_array_equal(result, expected)
    assert data.classes.names == CLASSES


REFUSED = {
    "concept_logits holds nan at row 7, concept 2": {"concept_logits": changed(LOGITS, (7, 2), np.nan)},
    "look like probabilities": {"concept_logits": 1 / (1 + np.exp(-LOGITS))},
    r"concept_logits has shape \(0, 6\)": {"concept_logits": LOGITS[:0]},
    "limit is 10,000": {"concept_logits": np.ones((2, 10_001))},
    r"concepts has shape \(400, 5\)": {"concepts": CONCEPTS[:, :5]},
    r"labels has shape \(399,\)": {"labels": LABELS[1:]},
    "one-hot": {"labels": np.eye(4)[LABELS]},
    "concept_names has shape": {"concept_names": ["a"]},
    "'a' more than once": {"concept_names": list("aabcde")},
    "class_names has shape": {"class_names": CLASSES[:3]},
    "outside the classes 0 to 3. They look 1-based": {"labels": LABELS + 1},
    "labels look 1-based: ": {"labels": LABELS + 1, "head": None, "class_names": None},
    "'-1' at row 9 .* outside the classes": {"labels": changed(LABELS, 9, -1)},
    "'nan' at row 9 .* needs a class": {"labels": changed(LABELS, 9, np.nan)},
    "'nan' at row 0 .* needs a class": {"labels": pd.Series([None, *NAMES[LABELS[1:]]], dtype="string")},
    "The head has 40,000 classes": {"head": cb.LinearHead(np.ones((6, 40_000)), inputs="hard")},
    "look out of order": {"labels": NAMES[LABELS], "predictions": None, "class_names": NAMES[[0, 1, 3, 2]]},
    "classes look out of order": {"labels": (LABELS + 1) % 4},
    "not scores": {"labels": changed(LABELS, 9, 0.5)},
    "'teddy' at row 9": {"labels": changed(NAMES[LABELS], 9, "teddy")},
    "Give class_names in the head's order": {
        "labels": NAMES[LABELS],
        "predictions": None,
        "class_names": None,
    },
    "names in both or numbers in both": {"labels": NAMES[LABELS], "head": None, "class_names": None},
    "both 'Red box' and 'red box'": {
        "labels": changed(NAMES[LABELS], 9, "Red box"),
        "predictions": NAMES[PREDICTIONS],
        "class_names": None,
    },
    "mixes -1, 0 and 1, with -1 at row 4": {"concepts": changed(CONCEPTS, (4, 0), -1)},
    "concepts holds 2 at row 4": {"concepts": changed(CONCEPTS, (4, 0), 2)},
    "'maybe' at row 4": {"concepts": changed(np.where(CONCEPTS > 0, "yes", "no"), (4, 0), "maybe")},
    "neither a head nor predictions": {"head": None, "predictions": None},
    "wrap it as Head": {"head": lambda row: row},
    "transpose": {"head": cb.LinearHead(WEIGHT.T, BIAS, inputs="hard")},
    "head weight holds NaN": {"head": cb.LinearHead(changed(WEIGHT, (0, 0), np.nan), BIAS, inputs="hard")},
    "head returns NaN": {"head": cb.LinearHead(WEIGHT, changed(BIAS, 0, np.nan), inputs="hard")},
    "inputs should be '(hard|probs)', not 'logits'": {"head": dataclasses.replace(HEAD, inputs="logits")},
    "does not reproduce predictions in 1 of 400 rows, such as row 30": {
        "predictions": changed(PREDICTIONS, 30, 2)
    },
}


@pytest.mark.parametrize("message", REFUSED)
def test_bad_input_is_named(message):
    with pytest.raises(ValueError, match=message):
        checked(**REFUSED[message])


def test_one_based_labels_are_caught_when_the_last_class_is_absent():
    rows = {key: TOYS[key][LABELS < 3] for key in ("concept_logits", "concepts", "predictions")}
    with pytest.raises(ValueError, match="look 1-based"):
        checked(**rows, labels=LABELS[LABELS < 3] + 1)


def test_soft_and_unknown_annotations_are_kept():
    soft = changed(0.1 + 0.8 * CONCEPTS, (3, 1), np.nan).astype(np.float32)
    np.testing.assert_array_equal(checked(concepts=soft).rows.concepts, soft)
    signs = checked(concepts=changed(2 * CONCEPTS - 1, (3, 1), np.nan)).rows.concepts
    np.testing.assert_array_equal(signs, changed(CONCEPTS, (3, 1), np.nan))
    assert checked(concepts=np.full_like(CONCEPTS, np.nan)).is_annotated is False


def test_a_class_that_never_occurs_keeps_its_place():
    keep = (LABELS != 1) & (PREDICTIONS != 1)
    rows = {"concept_logits": LOGITS[keep], "concepts": None, "class_names": None}
    data = checked(**rows, labels=NAMES[LABELS[keep]], predictions=NAMES[PREDICTIONS[keep]])
    np.testing.assert_array_equal(data.rows.labels, LABELS[keep])
    assert data.classes.names == ["blue box", "class 1", "red box", "red ball"]


BINARY_HEADS = {
    "scalar": cb.Head(lambda row: row[0] - row[1], inputs="logits"),
    "[1]": cb.Head(lambda row: row[:1] - row[1:2], inputs="logits"),
    "[2]": cb.Head(lambda row: row[1::-1], inputs="logits"),
    "one column": cb.LinearHead(np.array([[1.0], [-1], [0], [0], [0], [0]]), inputs="logits"),
}


@pytest.mark.parametrize("form", BINARY_HEADS)
def test_binary_heads_with_plus_minus_one_labels(form):
    is_red = LABELS >= 2
    data = checked(head=BINARY_HEADS[form], labels=2 * is_red - 1, predictions=is_red, class_names=None)
    np.testing.assert_array_equal(data.rows.labels, is_red)
    assert not data.is_error.any()


def test_a_transposed_square_weight_is_named():
    weight = np.random.default_rng(0).normal(size=(6, 6))
    head = cb.LinearHead(weight.T, inputs="logits")
    with pytest.raises(ValueError, match="weight is transposed"):
        checked(head=head, predictions=(LOGITS @ weight).argmax(axis=1), class_names=None)


def test_predictions_made_in_bfloat16_agree():
    rng = np.random.default_rng(0)
    logits, weight = rng.normal(size=(5000, 40)), rng.normal(size=(40, 10))
    rounded = [array.astype(jnp.bfloat16).astype(float) for array in (logits, weight)]
    given = (rounded[0] @ rounded[1]).astype(jnp.bfloat16).astype(float).argmax(axis=1)
    assert (given != (logits @ weight).argmax(axis=1)).sum() > 10
    unnamed = {"concepts": None, "concept_names": None, "class_names": None}
    head = cb.LinearHead(weight, inputs="logits")
    data = checked(head=head, concept_logits=logits, labels=given, predictions=given, **unnamed)
    assert not data.is_error.any()


def test_probabilities_of_zero_and_one_keep_their_order():
    probs = np.array([[0, 1e-30, 1e-6, 0.5, 1 - 1e-12, 1]])
    logits, saturated, _ = bound_logits(logits_from_probabilities(probs, "concept_probs"))
    np.testing.assert_allclose(logits[0], [-69.08, -69.08, -13.82, 0, 27.63, 27.63], atol=0.01)
    assert saturated.all()


@pytest.mark.parametrize("bad", [-0.1, 1.5, np.nan])
def test_probabilities_outside_the_unit_interval_are_refused(bad):
    with pytest.raises(ValueError, match=r"row 1, concept 0 .* within \[0, 1\]"):
        logits_from_probabilities([[0.5], [bad]], "concept_probs")


def test_the_stand_in_recovers_a_linear_head_and_distrusts_noise():
    data = checked(head=None, stand_in_inputs="hard")
    assert data.stand_in == ("hard", 1.0, 80, True)
    np.testing.assert_array_equal(
        ((LOGITS > 0) @ data.head.weight + data.head.bias).argmax(axis=1), PREDICTIONS
    )
    noise = checked(head=None, predictions=np.random.default_rng(0).permutation(PREDICTIONS)).stand_in
    assert noise.agreement < 0.5
    assert not noise.trusted


@pytest.mark.slow
def test_pytorch_tensors():
    torch = pytest.importorskip("torch")
    head = cb.LinearHead(torch.nn.Parameter(torch.tensor(WEIGHT)), torch.tensor(BIAS), inputs="hard")
    logits = torch.tensor(LOGITS, requires_grad=True).bfloat16()
    data = checked(
        head=head, concept_logits=logits, concepts=torch.tensor(CONCEPTS > 0), labels=torch.tensor(LABELS)
    )
    np.testing.assert_allclose(data.rows.logits, LOGITS, rtol=0.01)
    np.testing.assert_array_equal(data.rows.labels, LABELS)


UNNAMED = {"head": None, "concepts": None, "class_names": None, "stand_in_inputs": "hard"}


@pytest.mark.parametrize(
    "names",
    [["1_11", "11_1", "2", "3"], ["250.0", "250.00", "2", "3"], [str(10**17 + last) for last in range(4)]],
)
def test_classes_that_are_equal_as_floats_stay_apart(names):
    data = checked(**UNNAMED, labels=np.array(names)[LABELS], predictions=np.array(names)[PREDICTIONS])
    np.testing.assert_array_equal(np.array(data.classes.names)[data.rows.labels], np.array(names)[LABELS])
    np.testing.assert_array_equal(data.is_error, LABELS != PREDICTIONS)


def test_text_that_is_both_an_index_and_a_name():
    names = np.array(["0", "1", "3", "2"])
    for labels in (LABELS.astype(str), names[LABELS]):
        data = checked(labels=labels, predictions=None, class_names=names)
        np.testing.assert_array_equal(data.rows.labels, LABELS)
    with pytest.raises(ValueError, match="could be the class of that name, or an index"):
        checked(**UNNAMED | {"class_names": names}, labels=names[LABELS])


def test_the_class_limit_counts_labels_and_predictions_together():
    rows = np.arange(20_000)
    logits = np.float32(rows[:, None] - 5)
    with pytest.raises(ValueError, match="has 40,000 classes"):
        checked(**UNNAMED, concept_logits=logits, concept_names=None, labels=rows, predictions=rows + 20_000)
