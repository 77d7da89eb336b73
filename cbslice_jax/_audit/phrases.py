"""The user's phrases that fit a slice's embeddings better than those of other rows with the same labels."""

from statistics import NormalDist

import numpy as np
from jaxtyping import Float

from cbslice_jax._audit.words import SHOWN, strata
from cbslice_jax._report.record import Record

MIN_SHIFT = 1.0
# Below the 5% of the words, because the z-test is too generous with few peers.
FALSE_ALARMS = 0.01
MIN_MEMBERS, MIN_PEERS = 3, 20
# With fewer phrases, centring would make a poor fit to one of them look like a good fit to the others.
MIN_TO_CENTRE = 10


def telling_phrases(
    embeddings: Float[np.ndarray, "rows width"],
    phrases: list[str],
    vectors: Float[np.ndarray, "phrases width"],
    record: Record,
) -> list[list[str]]:
    """For each slice, the phrases to which its members are most unusually similar.

    A phrase's shift is the members' mean similarity less their peers', label by label, in standard deviations
    of the peers. It must be at least 1, and pass a z-test at 1% divided among all phrases and slices. That
    level is approximate, and holds only for slices that were not formed in these embeddings.
    """
    count, directions = record.covered.shape[1], _unit(vectors)

    def similarities(rows: np.ndarray) -> Float[np.ndarray, "sampled phrases"]:
        cosines = _unit(embeddings[rows]) @ directions.T
        return cosines - cosines.mean(1, keepdims=True) if len(phrases) >= MIN_TO_CENTRE else cosines

    def name(rank: int) -> list[str]:
        sample = strata(record, rank)
        sizes = np.array([len(each.members) for each in sample])
        peer_sizes = np.array([len(each.peers) for each in sample])
        if not phrases or sizes.sum() < MIN_MEMBERS or peer_sizes.sum() < MIN_PEERS:
            return []
        own = [similarities(each.members) for each in sample]
        others = [similarities(each.peers) for each in sample]
        weights = sizes / sizes.sum()
        gaps = np.stack([a.mean(0) - b.mean(0) for a, b in zip(own, others, strict=True)])
        shift = weights @ gaps / np.concatenate(others).std(0).clip(1e-6)
        standard_error = np.sqrt(weights**2 @ (1 / sizes + 1 / peer_sizes))
        by_chance = -NormalDist().inv_cdf(FALSE_ALARMS / count / len(phrases)) * standard_error
        best = np.argsort(-shift, kind="stable")[:SHOWN]
        return [phrases[index] for index in best if shift[index] >= max(MIN_SHIFT, by_chance)]

    return [name(rank) for rank in range(count)]


def _unit(vectors: Float[np.ndarray, "n width"]) -> Float[np.ndarray, "n width"]:
    vectors = np.asarray(vectors, np.float64)
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(1e-12)
