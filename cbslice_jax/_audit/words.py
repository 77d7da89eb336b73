"""The words that set a slice's texts apart from those of other rows with the same labels."""

import math
import re
from collections import Counter
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from cbslice_jax._inputs.predicting import spread
from cbslice_jax._report.record import Record

SHOWN = 5
FALSE_ALARMS = 0.05
MIN_SHARE = 0.3
MAX_WORDS = 4
# A long text is read for this many characters at each end, so that a footer is seen.
END_LENGTH = 500
MAX_MEMBERS, MAX_PEERS, MAX_SCANNED = 200, 1000, 2**16
WORD = re.compile(r"\w+(?:['’-]\w+)*")
PAUSE = re.compile(r"[.,;:!?]\s|\n")


class Stratum(NamedTuple):
    """The members that have one label, and their peers: rows with that label that are not members."""

    members: Int[np.ndarray, " members"]
    peers: Int[np.ndarray, " peers"]


def strata(record: Record, rank: int) -> list[Stratum]:
    """A bounded sample, with a subject at most once on each side. Labels without peers are left out."""

    def one_per_subject(rows: np.ndarray) -> np.ndarray:
        rows = spread(rows, MAX_SCANNED)
        return rows[np.unique(record.subjects[rows], return_index=True)[1]]

    shown = record.shown_errors(rank)
    members = spread(one_per_subject(shown), MAX_MEMBERS)
    is_peer = np.isin(record.labels, record.labels[members])
    is_peer[shown] = False
    peers, found = one_per_subject(np.flatnonzero(is_peer)), []
    for label in np.intersect1d(record.labels[members], record.labels[peers]):
        own, others = (rows[record.labels[rows] == label] for rows in (members, peers))
        found.append(Stratum(own, spread(others, MAX_PEERS * len(own) // len(members))))
    return found


def telling_words(texts: np.ndarray, record: Record) -> list[list[str]]:
    """For each slice, a few terms that many members have, twice as often as their peers and beyond chance.

    Suppose that, within each label, the texts have nothing to do with which rows are members. Then the chance
    of any term for any slice is at most 5%: Chernoff's bound holds for draws without replacement from each
    label (Hoeffding 1963), and the 5% is divided among the slices and all terms that are common enough to
    be shown. A pattern formed in embeddings of the texts does depend on them. Its words say what its rows
    share, and are no evidence that such rows fail more often.
    """
    count = record.covered.shape[1]
    return [_name(texts, strata(record, rank), FALSE_ALARMS / count) for rank in range(count)]


def _name(texts: np.ndarray, sample: list[Stratum], level: float) -> list[str]:
    own = [[_terms(text) for text in texts[each.members]] for each in sample]
    others = [[_terms(text) for text in texts[each.peers]] for each in sample]
    members = [terms for rows in own for terms in rows]
    counts = Counter(term for rows in own + others for terms in rows for term in terms)
    common = sorted(term for term, count in counts.items() if count >= MIN_SHARE * len(members))
    if not common:
        return []

    held = _holds(members, common)
    share, among_peers, expected = held.mean(0), np.zeros(len(common)), np.zeros(len(common))
    for inside, outside in zip(own, others, strict=True):
        holds, weight = _holds(inside + outside, common), len(inside) / len(members)
        among_peers += weight * holds[len(inside) :].mean(0)
        expected += weight * holds.mean(0)
    evidence = len(members) * _divergence(share, expected)
    is_frequent = (share >= MIN_SHARE) & (share >= 2 * among_peers)
    telling = np.flatnonzero(is_frequent & (evidence > math.log(len(common) / level)))
    best = sorted(telling, key=lambda index: (-evidence[index], -len(common[index])))
    return _distinct({common[index]: held[:, index] for index in best})


def _terms(text: object) -> set[str]:
    """Runs of words, in lower case, that cross no punctuation mark. A missing text has none."""
    if not isinstance(text, str):
        return set()
    if len(text) > 2 * END_LENGTH:
        text = f"{text[:END_LENGTH]}\n{text[-END_LENGTH:]}"
    return {
        " ".join(words[start : start + length])
        for words in map(WORD.findall, PAUSE.split(text.lower()))
        for length in range(1, MAX_WORDS + 1)
        for start in range(len(words) - length + 1)
    }


def _holds(rows: list[set[str]], terms: list[str]) -> Bool[np.ndarray, "rows terms"]:
    return np.array([[term in row for term in terms] for row in rows])


def _divergence(share: Float[np.ndarray, " n"], expected: Float[np.ndarray, " n"]) -> Float[np.ndarray, " n"]:
    """Kullback and Leibler's, between two coins."""
    p, q = (each.clip(1e-9, 1 - 1e-9) for each in (share, expected))
    return p * np.log(p / q) + (1 - p) * np.log((1 - p) / (1 - q))


def _distinct(holders: dict[str, Bool[np.ndarray, " members"]]) -> list[str]:
    """The first terms that repeat no word, and at most two of them for nearly the same members."""
    chosen: list[str] = []
    for term, held in holders.items():
        repeats = any(set(term.split()) & set(other.split()) for other in chosen)
        twins = sum((held & holders[other]).sum() >= 0.7 * (held | holders[other]).sum() for other in chosen)
        if not repeats and twins < 2:
            chosen.append(term)
    return chosen[:SHOWN]
