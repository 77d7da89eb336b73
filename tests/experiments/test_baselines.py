"""Each baseline recovers an easy slice, and the hand-written ones agree with independent calculations."""

import os
import subprocess
import sys
from itertools import combinations
from pathlib import Path

import joblib
import numpy as np
import pytest
from sklearn.decomposition import PCA
from sklearn.metrics import adjusted_rand_score
from sklearn.mixture import GaussianMixture

from experiments.baselines import BASELINES, domino, hibug, spotlight
from experiments.slicing import Slicing, score


def assert_recovers(case, slicings):
    best = max((score(case, slicing) for slicing in slicings), key=lambda scores: sum(scores.values()))
    assert best["P@10"] == 1
    assert best["MGF"] > 0.9
    assert best["F1@10"] > 0.9


@pytest.mark.parametrize("name", ["Domino", "Spotlight", "HiBug2-style", "K-Means"])
def test_recovers_an_easy_slice(easy_case, name):
    assert_recovers(easy_case, dict(BASELINES[name](easy_case.outputs, 0)).values())


def test_george_recovers_an_easy_slice(easy_case, tmp_path):
    # Interpreted, UMAP embeds a few rows sooner than numba compiles it. The switch is read on import.
    rows = np.r_[0:40, 100:124, 396:400]
    outputs = easy_case.outputs._replace(
        **{n: getattr(easy_case.outputs, n)[rows] for n in easy_case.outputs._fields[:4]}
    )
    joblib.dump(outputs, tmp_path / "outputs")
    script = (
        "import joblib, sys; from experiments.baselines import george;"
        "joblib.dump(next(george.search(joblib.load(sys.argv[1]), 0))[1], sys.argv[1])"
    )
    command = [sys.executable, "-c", script, tmp_path / "outputs"]
    subprocess.run(
        command, check=True, cwd=Path(__file__).parents[2], env=os.environ | {"NUMBA_DISABLE_JIT": "1"}
    )
    case = easy_case._replace(outputs=outputs, groups=easy_case.groups[rows])
    assert_recovers(case, [joblib.load(tmp_path / "outputs")])


def test_confusion_cells_hold_the_slice_and_the_other_errors_of_its_class(easy_case):
    slicing = dict(BASELINES["(label, prediction)"](easy_case.outputs, 0))["highest loss first"]
    assert score(easy_case, slicing) == pytest.approx({"P@10": 1, "MGF": 30 / 38, "F1@10": 60 / 68})


def test_domino_without_class_terms_is_a_gaussian_mixture(easy_case):
    logits, probs = easy_case.outputs.concept_logits, np.exp(easy_case.outputs.log_probs)
    ours = domino.fit(logits, np.eye(2)[easy_case.outputs.labels], probs, components=4, gamma=0, seed=0)
    theirs = GaussianMixture(4, covariance_type="diag", random_state=0).fit_predict(
        PCA().fit_transform(logits.astype(float))
    )
    assert adjusted_rand_score(ours.argmax(axis=1), theirs) > 0.99


def test_spotlight_converges_to_its_mass_on_the_highest_losses(easy_case):
    losses = easy_case.outputs.losses / easy_case.outputs.losses.max()
    weights = np.exp(spotlight.focus(easy_case.outputs.concept_logits, losses, 20.0, 0.01, 5000))
    assert 20 <= weights.sum() <= 23
    assert weights[easy_case.groups == 0].sum() > 0.99 * weights.sum()


def test_hibug_agrees_with_enumeration():
    rng = np.random.default_rng(0)
    table = hibug.conditions(rng.choice([0, 1, np.nan], (300, 4), p=[0.45, 0.45, 0.1]))
    errors = rng.random(300) < 0.2 + 0.4 * table[:, 1]

    def rate(conjunction):
        return errors[table[:, list(conjunction)].all(axis=1)].mean()

    expected = {
        conjunction
        for depth in (1, 2, 3)
        for conjunction in combinations(range(1, table.shape[1]), depth)
        if table[:, list(conjunction)].all(axis=1).sum() >= 10
        and rate(conjunction) >= max(0.51, *map(rate, combinations(conjunction, depth - 1)))
    }
    triples, _, _ = hibug.conjunctions(table, errors, min_size=10, min_rate=0.51)
    assert len(triples) == len(expected) > 5
    assert {tuple(triple[triple > 0]) for triple in triples} == expected


def test_overlaps_go_to_the_best_ranked_slice():
    members = np.array([[1, 1, 1], [0, 0, 1], [0, 0, 0]], bool)
    assert Slicing.from_overlapping(members, np.zeros((3, 3))).assignment.tolist() == [0, 1, -1]


def test_a_cluster_that_always_fails_outranks_a_larger_one_that_seldom_does():
    clusters, errors = np.repeat([0, 1], [20, 3]), np.repeat([False, True], [16, 7])
    assert Slicing.from_clusters(clusters, np.zeros(23), errors).assignment.tolist() == [1] * 4 + [0] * 3
