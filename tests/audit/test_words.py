import numpy as np
import pytest

from cbslice_jax._audit.phrases import telling_phrases
from cbslice_jax._audit.words import MAX_MEMBERS, MAX_PEERS, strata, telling_words
from cbslice_jax._report.record import Record

ROWS = 300
MEMBERS = np.arange(30)
LABELS = np.arange(ROWS) // 100
FOOTER = "Sent from my small phone so please forgive any odd spelling"
PHRASES = [f"phrase {n}" for n in range(16)]


def record(*slices, labels=LABELS, subjects=None):
    rows = np.arange(len(labels))
    assignment = np.full(len(rows), -1)
    for rank, members in enumerate(slices):
        assignment[members] = rank
    covered, predictions = assignment[:, None] == np.arange(len(slices)), labels + (assignment >= 0)
    subjects = rows if subjects is None else subjects
    return Record(
        assignment, np.ones(len(rows)), labels, predictions, covered, None, subjects, subjects, None, None
    )


def reviews(seed=0):
    """Random words, some of them common."""
    words = np.random.default_rng(seed).zipf(1.3, (ROWS, 10))
    return np.array([" ".join(f"w{word}" for word in row) for row in words], object)


def embeddings(seed=0):
    return np.random.default_rng(seed).normal(size=(ROWS, len(PHRASES)))


def phrases_of(vectors, found):
    return telling_phrases(vectors, PHRASES, np.eye(len(PHRASES)), found)


@pytest.mark.parametrize("filler", ["", " and so on" * 10_000], ids=["short", "long"])
def test_a_footer_is_named_by_two_of_its_phrases(filler):
    texts = reviews() + filler
    texts[MEMBERS] += f". {FOOTER}"
    first, second = telling_words(texts, record(MEMBERS, np.arange(150, 180)))
    assert [len(term.split()) for term in first] == [4, 4]
    assert all(term in FOOTER.lower() for term in first)
    assert not set(first[0].split()) & set(first[1].split())
    assert second == []


def test_the_word_that_more_members_have_comes_first():
    texts = reviews()
    texts[:28] += ". Parking"
    texts[15:30] += ". Valet"
    assert telling_words(texts, record(MEMBERS)) == [["parking", "valet"]]


def test_what_goes_with_the_label_names_no_slice():
    texts, vectors = reviews(), embeddings()
    texts[LABELS == 0] += " awful"
    vectors[LABELS == 0, 3] += 4
    found = record(np.r_[:30, 100:103])
    assert telling_words(texts, found) == phrases_of(vectors, found) == [[]]


def test_a_subject_counts_once():
    texts, vectors = reviews(), embeddings()
    texts[MEMBERS], vectors[MEMBERS] = FOOTER, np.eye(len(PHRASES))[3]
    copies = record(MEMBERS, subjects=np.maximum(np.arange(ROWS) - 29, 0))
    assert telling_words(texts, record(MEMBERS)) != [[]] != phrases_of(vectors, record(MEMBERS))
    assert telling_words(texts, copies) == phrases_of(vectors, copies) == [[]]


@pytest.mark.parametrize("copies", [1, 3])
def test_random_slices_are_rarely_named(copies):
    subjects, words, phrases = np.arange(ROWS) // copies, 0, 0
    for seed in range(100):
        group = np.random.default_rng([seed, 1]).integers(20, size=ROWS)[subjects]
        found = record(*(np.flatnonzero(group == rank) for rank in range(3)), subjects=subjects)
        words += any(telling_words(reviews(seed)[subjects], found))
        phrases += any(phrases_of(embeddings(seed)[subjects], found))
    assert words <= 5 and phrases <= 5


def test_phrases_are_ranked_by_their_shift_whatever_the_lengths_of_the_vectors():
    vectors = embeddings()
    vectors[MEMBERS] += 5 * np.eye(len(PHRASES))[7] + 3 * np.eye(len(PHRASES))[2]
    scaled = np.diag(np.geomspace(100, 0.01, len(PHRASES)))
    assert telling_phrases(vectors, PHRASES, scaled, record(MEMBERS)) == [["phrase 7", "phrase 2"]]


def test_a_poor_fit_to_one_of_two_phrases_does_not_name_the_other():
    vectors = embeddings()
    vectors[MEMBERS, 0] -= 5
    directions = np.eye(len(PHRASES))[:2]
    assert telling_phrases(vectors, PHRASES[:2], directions, record(MEMBERS)) == [[]]
    assert telling_phrases(-vectors, PHRASES[:2], directions, record(MEMBERS)) == [["phrase 0"]]


@pytest.mark.filterwarnings("error")
def test_nothing_is_named_without_slices_peers_or_content():
    whole_class = record(np.arange(100))
    assert telling_words(reviews(), record()) == phrases_of(embeddings(), record()) == []
    assert telling_words(reviews(), whole_class) == phrases_of(embeddings(), whole_class) == [[]]
    assert telling_words(np.array([None, "", np.nan] * 100, object), record(MEMBERS)) == [[]]
    assert phrases_of(0 * embeddings(), record(MEMBERS)) == [[]]


def test_a_million_rows_are_sampled():
    labels = np.arange(10**6) % 7
    sample = strata(record(np.arange(10**5), labels=labels), 0)
    assert sum(len(each.members) for each in sample) == MAX_MEMBERS
    assert sum(len(each.peers) for each in sample) <= MAX_PEERS
    assert all(len(set(labels[np.r_[each.members, each.peers]])) == 1 for each in sample)
