"""Failures that no annotation describes, in models with exclusive groups."""

import numpy as np
import pytest

import cbslice_jax as cb
from tests.fixtures.signs import CLASS_CONCEPTS, GROUPS, ROWS, audit, f1, fog, signs

NOISES = {
    "gaussian": lambda rng, shape: rng.normal(0, 1.8, shape),
    "heavy": lambda rng, shape: rng.standard_t(2.5, shape),
    "heavy rows": lambda rng, shape: rng.normal(size=shape) / np.sqrt(rng.chisquare(3, (shape[0], 1)) / 3),
}


@pytest.mark.parametrize("noise", NOISES)
def test_noise_is_rarely_confirmed_and_mostly_scattered(noise):
    found = [audit(signs(seed, NOISES[noise])).to_dict() for seed in range(20)]
    assert sum(any(each["confirmed"] for each in run["slices"]) for run in found) <= 1
    assert sum(run["unassigned_errors"] for run in found) > 0.8 * sum(run["errors"] for run in found)


@pytest.mark.parametrize("annotated", [True, False])
@pytest.mark.parametrize("seed", range(3))
def test_one_cause_stays_together_across_classes(seed, annotated):
    data = fog(signs(seed), slice(80))
    score, found = f1(audit(data, **({} if annotated else {"concepts": None})), data, slice(80))
    assert score > 0.9
    assert (found["rank"], found["kind"], found["rule"], found["confirmed"]) == (0, "pattern", None, True)
    assert found["num_labels"] >= 10


def test_two_causes_in_one_class_are_told_apart():
    data = signs()
    first, second = np.split(np.flatnonzero(data["labels"] == 0)[:80], 2)
    report = audit(fog(fog(data, first), second, (-4, 9, 0, 0, 0, 8, -4)))
    assert min(f1(report, data, rows)[0] for rows in (first, second)) > 0.9


def test_a_misreading_is_named_whatever_the_groups_shift():
    data = signs()
    rows = np.flatnonzero(data["concepts"][:, 1] == 1)[:70]
    data["concept_logits"][rows, 1:3] += np.float32([-6, 8])
    report = audit(data)
    score, found = f1(report, data, rows)
    assert score > 0.8
    assert [found["misreadings"][0][key] for key in ("concept", "read_as")] == ["shape=square", "shape=star"]
    assert [each["concept"] for each in found["culprits"]] == ["shape=square"]
    assert {each["concept"] for each in found["keywords"][:2]} == {"shape=square", "shape=star"}

    shifts = np.random.default_rng(0).normal(3, 5, (ROWS, 2))[:, GROUPS]
    shifted = audit(data, concept_logits=data["concept_logits"] + shifts)
    np.testing.assert_array_equal(shifted.assignment, report.assignment)
    assert str(shifted) == str(report)


def test_an_undeclared_group_is_pointed_out():
    data = signs() | {"head": cb.LinearHead(CLASS_CONCEPTS.T, inputs="logits")}
    assert audit(data).to_dict()["undeclared_groups"] == []
    report = audit(data, concept_logits=data["concept_logits"] + 3)
    assert [len(names) for names in report.to_dict()["undeclared_groups"]] == [4, 3]
    assert "--exclusive" in str(report)


def test_findings_do_not_depend_on_a_scores_scale(tmp_path):
    data, (scale, offset) = (
        fog(signs(), slice(80)),
        np.random.default_rng(0).uniform([[0.001], [0.2]], [[0.01], [0.3]], (2, 7)),
    )
    weight, scores = CLASS_CONCEPTS.T / scale[:, None], data["concept_logits"] * scale + offset
    plain = audit(data, concepts=None, head=cb.LinearHead(CLASS_CONCEPTS.T, inputs="scores"))
    small = audit(
        data,
        concepts=None,
        concept_logits=scores,
        head=cb.LinearHead(weight, -offset @ weight, inputs="scores"),
    )
    np.testing.assert_array_equal(small.assignment, plain.assignment)
    assert str(small) == str(plain)
    assert "shape=star: scores high" in " ".join(str(small).split())
    small.save(tmp_path / "out")
    np.testing.assert_array_equal(
        cb.load(tmp_path / "out").assign(scores, labels=data["labels"]).assignment, small.assignment
    )
