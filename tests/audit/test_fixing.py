import json

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.stats import binomtest
from sklearn.linear_model import LogisticRegression

import cbslice_jax as cb
from cbslice_jax import cli
from cbslice_jax._audit.verdicts import _Changes
from tests.fixtures import signs
from tests.fixtures.toys import (
    HEAD,
    LARGE_RED_BALLS,
    SHINY_BLUE_BOXES,
    audited,
    main_slice,
    plain_report,
    toys,
    write_npz,
)

KEY = jax.random.key(0)
TOYS = toys()
PER_ROW = [TOYS[key] for key in ("concept_logits", "concepts", "labels")]


def swapped_faults():
    """Shiny blue boxes are now read rightly, and shiny blue balls are not."""
    logits, balls = TOYS["concept_logits"].copy(), (TOYS["labels"] == 1) & (TOYS["concepts"][:, 5] == 1)
    logits[SHINY_BLUE_BOXES, 2:4] *= -1
    logits[balls, 2:4] *= -1
    return logits, int(balls.sum())


def test_what_was_fixed_and_what_was_broken_are_both_named_in_any_row_order():
    (logits, balls), ids, order = (
        swapped_faults(),
        np.arange(400) + 1000,
        np.random.default_rng(0).permutation(400),
    )
    after = audited(
        concept_logits=logits[order],
        concepts=PER_ROW[1][order],
        labels=PER_ROW[2][order],
        predictions=None,
        ids=ids[order],
    )
    comparison = cb.compare(audited(ids=ids), after)
    found = comparison.to_dict()
    assert (found["fixed"], found["broken"], found["verdict"], comparison.got_worse) == (
        30,
        balls,
        "unclear",
        True,
    )
    figures = {
        each["verdict"]: (each["rows"], each["errors_before"], each["errors_after"])
        for each in found["slices"]
    }
    assert figures == {"better": (30, 30, 0), "unclear": (20, 20, 20), "worse": (balls, 0, balls)}
    assert "shiny" in comparison.to_html()
    with pytest.raises(ValueError, match="labels differ"):
        cb.compare(plain_report(), after)
    with pytest.raises(ValueError, match="only one model"):
        cb.compare(audited(ids=ids + 1), after)


def test_a_hidden_cause_that_moves_is_named_twice():
    first, second = (
        signs.fog(signs.signs(), slice(80)),
        signs.fog(signs.signs(), slice(80, 160), (-4, 9, 0, 0, 0, 8, -4)),
    )
    slices = cb.compare(signs.audit(first), signs.audit(second)).to_dict()["slices"]
    assert sorted(each["verdict"] for each in slices if each["rows"] > 50) == ["better", "worse"]


def equal_model(seed):
    """Half of one class and of a foggy tenth of the rows fail, and each model has its own halves."""
    labels, rng = np.arange(signs.ROWS) % 12, np.random.default_rng(seed)
    data = signs.signs(seed, labels=labels)
    data["concept_logits"][(labels == 5) & (rng.random(signs.ROWS) < 0.5), :2] *= -1
    return signs.audit(signs.fog(data, np.flatnonzero(rng.random(200) < 0.5)))


def test_equal_models_rarely_get_a_verdict():
    reports = [equal_model(seed) for seed in range(21)]
    comparisons = [
        cb.compare(*pair).to_dict()
        for place, first in enumerate(reports)
        for pair in [(first, reports[place - 1]), (first, reports[place - 2])]
    ]
    assert min(len(found["slices"]) for found in comparisons) >= 2
    assert (
        sum(any(each["verdict"] != "unclear" for each in [found, *found["slices"]]) for found in comparisons)
        <= 2
    )


def test_the_sign_test_matches_scipy_and_counts_subjects_once():
    change, rows = np.int8([1] * 14 + [-1] * 4 + [0] * 5), np.ones(23, bool)
    expected = np.log(binomtest(14, 18, alternative="greater").pvalue)
    assert _Changes(change, np.arange(23)).log_p(rows, 1) == pytest.approx(expected)
    assert _Changes(change.repeat(3), np.arange(23).repeat(3)).log_p(rows.repeat(3), 1) == pytest.approx(
        expected
    )


def test_masks_and_weights():
    report, new = plain_report(), toys(1, rows=300)
    rank = main_slice(report, LARGE_RED_BALLS)["rank"]
    assert np.flatnonzero(report.mask(rank)).tolist() == list(range(20))
    np.testing.assert_array_equal(
        report.mask("Label is blue ball and not shiny"), (TOYS["labels"] == 1) & (TOYS["concepts"][:, 5] == 0)
    )
    assert report.training_weights(new["concepts"], new["labels"]).tolist() == [4] * 50 + [1] * 250
    with pytest.raises(ValueError, match="names 'teddy'"):
        report.mask("red and teddy")


def test_slices_are_tracked_inside_scan_and_vmap():
    slices = cb.discover(KEY, HEAD, *PER_ROW)
    predictions = jnp.stack([TOYS["predictions"], TOYS["labels"], np.zeros(400, int)])

    def count(predictions):
        return cb.track(slices, predictions, *PER_ROW[1:])

    for counts in (
        jax.vmap(count)(predictions),
        jax.lax.scan(lambda _, each: (None, count(each)), None, predictions)[1],
    ):
        assert counts.rows[0, :3].tolist() == [30, 20, 0]
        assert counts.errors[:, :2].tolist() == [[30, 20], [0, 0], [0, 20]]


def test_a_refit_matches_scikit_learn():
    rng = np.random.default_rng(0)
    logits, weights = np.float32(rng.normal(size=(300, 3))), rng.uniform(0, 4, 300)
    labels = (logits + rng.gumbel(size=(300, 3))).argmax(1)
    head = cb.refit_head(
        cb.LinearHead(rng.normal(size=(3, 3)), inputs="logits"), logits, labels, weights, stiffness=1e-4
    )
    expected = LogisticRegression(alpha=1e-9, tol=1e-8).fit(logits, labels, weights).predict_proba(logits)
    np.testing.assert_allclose(jax.nn.softmax(cb.class_logits(head, logits)), expected, atol=5e-3)


def test_the_commands_repair_a_head_and_gate_a_change(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    write_npz(tmp_path / "old.npz")
    assert cli.main(["repair", "old.npz", "--out", "fix", "--weight", "4"]) == 0
    found = json.loads((tmp_path / "fix" / "comparison.json").read_text())
    assert (found["accuracy_before"], found["accuracy_after"] > 0.92) == (350 / 400, True)
    assert [each["errors_after"] for each in found["slices"] if each["rows"] == 20] == [0]
    assert cli.main(["discover", "old.npz", "--head", "fix/head.npz", "--out", "new"]) == 0
    assert cb.load("new").to_dict()["accuracy"] > 0.92

    write_npz(tmp_path / "worse.npz", concept_logits=swapped_faults()[0], predictions=None)
    gate = ["--out", "fix", "--fail-if-worse"]
    assert [cli.main(["compare", "old.npz", after, *gate]) for after in ("old.npz", "worse.npz")] == [0, 1]
    assert "worse " in capsys.readouterr().out


def test_a_gain_that_could_be_chance_is_not_called_no_help():
    found = {
        "rows": 400,
        "subjects": 5,
        "accuracy_before": 0.5,
        "accuracy_after": 0.9,
        "fixed": 160,
        "broken": 0,
    }
    found |= {"verdict": "unclear", "undecided": False, "slices": []}
    found["repair"] = {"weight": 4, "tried": [], "weighted_rows": 0, "folds": 5, "from_stand_in": False}
    assert "Too few rows to tell" in " ".join(str(cb.Comparison(found)).split())


def test_a_repair_claims_no_gain_where_the_encoder_is_at_fault():
    comparison = cb.repair(KEY, **signs.signs()).comparison
    assert comparison.to_dict()["verdict"] != "better"
    assert "improve the encoder" in " ".join(str(comparison).split())
