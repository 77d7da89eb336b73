"""Findings that hold: no true rule lost, no noise confirmed, and regions that new rows repeat."""

import jax
import numpy as np
import pytest
from scipy.stats import binomtest

import cbslice_jax as cb
from tests.fixtures.signs import CLASS_CONCEPTS, HEAD, ROWS, audit, fog, signs

FOGGY = np.arange(ROWS) < 120


def failing(rates, metadata, seed=0):
    """The slices of a model that reads another row's sign at these rates, and is otherwise nearly perfect."""
    data = signs(seed, lambda rng, shape: rng.normal(0, 0.5, shape))
    rng, logits = np.random.default_rng(seed + 1), data["concept_logits"]
    swapped = np.where((rng.random(ROWS) < rates)[:, None], rng.permutation(logits), logits)
    report = audit(data, concept_logits=swapped, metadata=metadata)
    return report, {found["rule"]: found for found in report.to_dict()["slices"] if found["confirmed"]}


SITE, NIGHT = np.array(list("ABCD"))[np.arange(ROWS) % 4], np.arange(ROWS) % 20 < 4
METADATA = {"site": SITE, "shift": np.where(NIGHT, "night", "day")}


@pytest.mark.parametrize("seed", range(4))
def test_an_overwhelming_rule_keeps_its_errors(seed):
    report, rules = failing(np.where((SITE == "B") & NIGHT, 0.7, 0.05), METADATA, seed)
    (found,) = rules.values()
    np.testing.assert_array_equal(report.mask(0), (SITE == "B") & NIGHT)
    assert (found["rank"], found["size"]) == (0, found["rule_errors"])


def test_a_lesser_failure_shows_beside_a_greater_one():
    _, rules = failing(np.select([SITE == "A", SITE == "B"], [0.7, 0.13], 0.01), METADATA)
    assert list(rules) == ["site is A", "site is B"]
    assert rules["site is B"]["usual_rate"] < 0.02


def test_a_worse_group_shows_inside_a_bad_one():
    report, rules = failing(np.where(SITE == "A", np.where(NIGHT, 0.95, 0.35), 0.02), METADATA)
    assert sorted(report.mask(found["rank"]).sum() for found in rules.values()) in ([100, 500], [100, 400])


def test_randomly_swapped_inputs_are_rarely_confirmed():
    assert sum(bool(failing(0.08, METADATA, seed)[1]) for seed in range(20)) <= 1


def test_heavy_tailed_noise_before_a_head_on_logits_is_rarely_confirmed():
    head = cb.LinearHead(CLASS_CONCEPTS.T, inputs="logits")
    sets = (signs(seed, lambda rng, shape: rng.standard_t(2.5, shape)) for seed in range(20))
    assert (
        sum(any(found["confirmed"] for found in audit(data, head=head).to_dict()["slices"]) for data in sets)
        <= 1
    )


def test_another_key_and_shuffled_rows_give_the_same_slices():
    data, order = fog(signs(), FOGGY), np.random.default_rng(0).permutation(ROWS)
    rows = {name: data[name][order] for name in ("concept_logits", "concepts", "labels")}
    shuffled = cb.audit(jax.random.key(5), **data | rows)
    np.testing.assert_array_equal(shuffled.assignment, audit(data).assignment[order])


def test_a_pattern_flags_unlabelled_rows_at_the_rate_that_it_reported(tmp_path):
    audit(fog(signs(), FOGGY)).save(tmp_path)
    report, new = cb.load(tmp_path), fog(signs(1), FOGGY)
    found, flagged = report.to_dict()["slices"][0], report.covers(new["concept_logits"])[:, 0]
    is_error = np.asarray(cb.class_logits(HEAD, new["concept_logits"])).argmax(1) != new["labels"]
    low, high = found["error_rate_interval"]
    again = binomtest(int(is_error[flagged].sum()), int(flagged.sum())).proportion_ci(method="wilson")
    assert found["kind"] == "pattern" and low < again.high and again.low < high
    assert FOGGY[flagged].mean() > 0.9 and flagged[FOGGY].mean() > 0.6

    np.testing.assert_array_equal(report.mask(0, concept_logits=new["concept_logits"]), flagged)
    np.testing.assert_array_equal(report.training_weights(concept_logits=new["concept_logits"]) > 1, flagged)
    assert (report.training_weights(new["concepts"], new["labels"]) == 1).all()
    with pytest.raises(ValueError, match="give concept_logits"):
        report.mask(0, labels=new["labels"])


def test_mask_weights_track_and_compare_share_one_definition():
    data = fog(signs(), FOGGY)
    rows = data["concept_logits"], data["concepts"], data["labels"]
    report, slices = audit(data), cb.discover(jax.random.key(0), HEAD, *rows)
    region = report.mask(0)
    assert (region & (report.predictions == data["labels"])).sum() > 0
    for same in (
        report.covers(rows[0])[:, 0],
        cb.covers(slices.slicer, rows[0])[:, 0],
        report.training_weights() > 1,
    ):
        np.testing.assert_array_equal(same, region)
    for other_rows in ({}, {"same_rows": False, "concept_logits": rows[0]}):
        assert cb.track(slices, slices.predictions, *rows[1:], **other_rows).rows[0] == region.sum()
    assert cb.compare(report, audit(signs())).to_dict()["slices"][0]["rows"] == region.sum()


def test_a_pattern_in_a_few_subjects_is_not_confirmed():
    data = fog(signs(), FOGGY)
    found = [audit(data, subjects=np.arange(ROWS) // size).to_dict()["slices"][0] for size in (2, 60)]
    assert [each["confirmed"] for each in found] == [True, False]
