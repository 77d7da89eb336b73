import itertools
import tracemalloc

import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import binom

import cbslice_jax as cb
from cbslice_jax import cli
from cbslice_jax._audit.sign_test import log_p_of_gain
from tests.fixtures.toys import BIAS, CLASSES, HEAD, WEIGHT, audited, plain_report, toys, write_npz

TOYS, ROWS = toys(), np.arange(400)


def model(broken=(), order=ROWS, **changes):
    """The toys' model, with the shape misread in the `broken` rows."""
    logits = TOYS["concept_logits"].copy()
    logits[list(broken), 2:4] *= -1
    rows = {"concept_logits": logits[order], "concepts": TOYS["concepts"][order]}
    return audited(**rows | {"labels": TOYS["labels"][order], "predictions": None} | changes)


def shuffled_within_classes():
    order = ROWS.copy()
    for label in range(4):
        order[TOYS["labels"] == label] = np.random.default_rng(0).permutation(ROWS[TOYS["labels"] == label])
    return order


@settings(max_examples=50, derandomize=True, deadline=None)
@given(st.lists(st.integers(-40, 40), max_size=9))
def test_the_sign_test_matches_brute_force(net):
    sums = [np.dot(signs, net) for signs in itertools.product((-1, 1), repeat=len(net))]
    assert log_p_of_gain(np.array(net, int)) == pytest.approx(np.log(np.mean(np.array(sums) >= sum(net))))


def test_the_sign_test_is_exact_far_in_the_tail():
    net = np.repeat([3, -3], [900, 100])
    assert log_p_of_gain(net) == pytest.approx(binom.logsf(899, 1000, 0.5))


def test_a_few_large_subjects_that_break_are_not_called_better():
    subjects = np.where(ROWS >= 240, ROWS % 4, ROWS + 4)
    after = model([*range(20, 50), *range(240, 400)], subjects=subjects)
    comparison = cb.compare(model(subjects=subjects), after)
    assert comparison.to_dict()["verdict"] == "unclear"
    assert comparison.got_worse


def test_the_gate_is_undecided_on_seven_subjects_unless_nothing_is_lost():
    before, worse, better = (model(rows, subjects=ROWS % 7) for rows in ((), range(60, 66), range(20, 50)))
    assert cb.compare(before, worse).undecided
    assert "7 subjects" in " ".join(str(cb.compare(before, worse)).split())
    assert not cb.compare(before, before).got_worse
    assert not cb.compare(before, better).got_worse


@pytest.mark.parametrize("blank", ["NA", "unknown", "N/A", " ", None, -1])
def test_rows_without_a_subject_are_each_their_own(blank):
    assert model(subjects=[blank] * 390 + [5] * 10).to_dict()["subjects"] == 391


def test_inputs_that_share_one_output_are_distinct_if_the_other_model_says_so():
    logits = np.where(ROWS[:, None] >= 200, TOYS["concept_logits"][60], TOYS["concept_logits"])
    before, after = model(concepts=None), model(concepts=None, concept_logits=logits)
    assert after.to_dict()["subjects"] == 200
    found = cb.compare(before, after).to_dict()
    assert (found["subjects"], found["verdict"]) == (400, "worse")


def test_subjects_that_one_side_names_hold_for_both(tmp_path):
    model(subjects=ROWS // 8).save(tmp_path)
    assert cb.compare(plain_report(), cb.load(tmp_path)).to_dict()["subjects"] == 50


@pytest.mark.parametrize(
    ("known", "message"),
    [
        (lambda order: {"concept_logits": 2 * TOYS["concept_logits"][order] + order[0] / 1e3}, "annotations"),
        (lambda order: {"concept_names": None}, "annotations of 'concept 4'"),
        (lambda order: {"concepts": None}, "same outputs"),
        (lambda order: {"concepts": None, "subjects": order // 4}, "subjects differ"),
        (lambda order: {"concepts": None, "metadata": {"site": order % 2}}, "metadata"),
        (lambda order: {"ids": order // 4}, "names several"),
    ],
)
def test_rows_that_were_shuffled_within_their_class_are_refused(known, message):
    reports = [model(order=order, **known(order)) for order in (ROWS, shuffled_within_classes())]
    with pytest.raises(ValueError, match=message):
        cb.compare(*reports)


def test_unnamed_concepts_may_come_in_another_order():
    reversed_rows = {key: TOYS[key][:, ::-1] for key in ("concept_logits", "concepts")}
    after = model(head=cb.LinearHead(WEIGHT[::-1], BIAS, inputs="hard"), concept_names=None, **reversed_rows)
    assert cb.compare(model(concept_names=None), after).to_dict()["broken"] == 0


def test_one_long_id_takes_no_more_room_than_its_own():
    plain_report()
    tracemalloc.start()
    audited(ids=[*map(str, range(399)), "x" * 100_000])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 30e6


def test_the_command_refuses_idle_options_and_keeps_its_inputs(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    write_npz(tmp_path / "in.npz")
    model(subjects=ROWS % 7).save("saved")
    model(range(60, 200), subjects=ROWS % 7).save("worse")
    assert cli.main(["compare", "saved", "worse", "--out", "diff", "--fail-if-worse"]) == 3
    assert cli.main(["repair", "in.npz", "--out", "fixed"]) == 0
    for arguments, message in {
        "compare in.npz saved --after-head fixed/head.npz --out diff": "--after-head cannot change",
        "compare saved saved --subject patient --out diff": "--subject cannot change",
        "compare in.npz in.npz --after-head fixed/head.npz --out fixed": "would remove the input",
        "repair in.npz --head fixed/head.npz --out diff/../fixed": "would remove the input",
    }.items():
        assert cli.main(arguments.split()) == 2
        assert message in capsys.readouterr().err
    assert (tmp_path / "fixed" / "head.npz").exists()


def test_no_refit_is_made_without_rows_of_every_class():
    rows = [TOYS[key][TOYS["labels"] != 1] for key in ("concept_logits", "concepts", "labels")]
    with pytest.raises(ValueError, match="'blue ball' has no rows"):
        cb.repair(jax.random.key(0), HEAD, *rows, class_names=CLASSES)
    arguments = HEAD, TOYS["concept_logits"], TOYS["labels"], np.float32(TOYS["labels"] != 1)
    with pytest.raises(ValueError, match="Class 1 has no rows"):
        cb.refit_head(*arguments)
    np.testing.assert_array_equal(jax.jit(cb.refit_head)(*arguments).weight, WEIGHT)
