import numpy as np
import pytest

from cbslice_jax._inputs.subjects import find_subjects
from tests.fixtures.toys import ERRORS, LARGE_RED_BALLS, audited, main_slice, toys

RNG = np.random.default_rng(0)
SIGNS = np.float32(np.where(RNG.random((300, 6)) < 0.5, 1, -1))


def count(logits, subjects=None):
    return len(set(find_subjects(subjects, logits, None)))


def test_copies_count_once():
    logits = np.float32(RNG.normal(size=(300, 20)))
    rows = RNG.integers(300, size=900)
    subjects = find_subjects(None, logits[rows], None)
    np.testing.assert_array_equal(subjects[:, None] == subjects, rows[:, None] == rows)


def test_outputs_that_coincide_by_chance_are_not_copies():
    assert count(17 * SIGNS) == 300
    assert count(np.float32(np.round(SIGNS[:, :2] + RNG.normal(size=(300, 2))))) == 300
    assert count(np.tile(17 * SIGNS, (5, 1))) == 300


def test_subjects_and_copies_join_and_a_blank_joins_nothing():
    logits = np.float32(RNG.normal(size=(100, 8)))
    logits[2] = logits[1]
    assert count(logits, np.array(["a", "a", "b", "b"] + [""] * 96)) == 97


@pytest.mark.parametrize("link", ["copies", "ids", "subjects"])
def test_repeated_noise_is_rarely_confirmed(link):
    logits, concepts, labels = (toys()[key][ERRORS:150] for key in ("concept_logits", "concepts", "labels"))
    confirmed, rows = 0, np.repeat(np.arange(100), 5)
    for rng in map(np.random.default_rng, range(40)):
        noisy = np.where(rng.random((100, 1)) < 0.15, -logits, logits)[rows]
        noisy += 0 if link == "copies" else rng.normal(0, 0.1, noisy.shape)
        given = {} if link == "copies" else {link: rows}
        report = audited(
            concept_logits=noisy, concepts=concepts[rows], labels=labels[rows], predictions=None, **given
        )
        assert report.to_dict()["subjects"] == 100
        confirmed += any(found["confirmed"] for found in report.to_dict()["slices"])
    assert confirmed <= 2


def test_a_group_needs_many_subjects():
    assert main_slice(audited(subjects=np.arange(400) % 200), LARGE_RED_BALLS)["confirmed"]
    assert not main_slice(audited(subjects=np.arange(400) // 10), LARGE_RED_BALLS)["confirmed"]
