"""Works out which rows are not independent evidence: those of one subject, and copies of one row."""

from typing import Any

import numpy as np
from jaxtyping import Bool, Float, Int

from cbslice_jax.auditing.classes import MISSING_WORDS
from cbslice_jax.auditing.values import check_column

# Identical rows are copies if fewer coincidences than this are expected.
BY_CHANCE = 0.01
HASHED_AT_ONCE = 8


def find_subjects(
    subjects: Any, logits: Float[np.ndarray, "n k"], concepts: Float[np.ndarray, "n k"] | None
) -> Int[np.ndarray, " n"]:
    """A number for each row's subject, from 0. A row without one is its own."""
    rows = np.arange(len(logits))
    links = [_originals(logits, concepts)]
    if subjects is not None:
        names = np.char.strip(check_column(subjects, "subjects", len(rows)).astype(str))
        is_missing = np.isin(np.char.lower(names), [*MISSING_WORDS, "none"])
        links.append(np.where(is_missing, rows, _first_alike(names)))
    links = [link for link in links if (link != rows).any()]
    if len(links) < 2:
        return np.unique(links[0], return_inverse=True)[1] if links else rows
    from scipy.sparse import coo_array, csgraph

    graph = coo_array((np.ones(2 * len(rows)), (np.tile(rows, 2), np.concatenate(links))), (len(rows),) * 2)
    return csgraph.connected_components(graph, directed=False)[1]


def _first_alike(keys: np.ndarray) -> Int[np.ndarray, " n"]:
    _, first, group = np.unique(keys, return_index=True, return_inverse=True)
    return first[group]


def _identical(*tables: Float[np.ndarray, "n k"]) -> Int[np.ndarray, " n"]:
    """The first row with the same bits as each. Rows drop out as soon as their hash is unique."""
    rng, result = np.random.default_rng(0), np.arange(len(tables[0]))
    rows, hashes = result.copy(), np.zeros(len(result), np.uint64)
    for table in tables:
        for start in range(0, table.shape[1], HASHED_AT_ONCE):
            bits = np.ascontiguousarray(table[rows, start : start + HASHED_AT_ONCE]).view(np.uint32)
            hashes += (bits ^ bits >> 16) @ rng.integers(2**64, size=bits.shape[1], dtype=np.uint64)
            ordered = np.sort(hashes)
            recurs = np.isin(hashes, ordered[1:][ordered[1:] == ordered[:-1]])
            rows, hashes = rows[recurs], hashes[recurs]
    result[rows] = rows[_first_alike(hashes)]
    return result


def _originals(
    logits: Float[np.ndarray, "n k"], concepts: Float[np.ndarray, "n k"] | None
) -> Int[np.ndarray, " n"]:
    """The row that each is a copy of, or itself."""
    alike, rows = _identical(logits, *([] if concepts is None else [concepts])), np.arange(len(logits))
    if (alike == rows).all():
        return rows
    distinct, group, counts = np.unique(alike, return_inverse=True, return_counts=True)
    # Coarse outputs coincide by chance, but not always in multiples of one number.
    order, times = np.argsort(group, kind="stable"), np.gcd.reduce(counts) if len(counts) > 7 else 1
    in_batches = order[rows // times * times][np.argsort(order)]
    return np.where(_are_unlikely(logits, distinct)[group], alike, in_batches)


def _are_unlikely(
    logits: Float[np.ndarray, "n k"], distinct: Int[np.ndarray, " m"]
) -> Bool[np.ndarray, " m"]:
    """Whether each distinct row is too particular to recur by chance."""
    log_chance = np.zeros(len(distinct))
    for column in logits.T:
        values, position, counts = np.unique(column[distinct], return_inverse=True, return_counts=True)
        for side in (values > 0, values <= 0):
            # Signs follow the class and outputs saturate together, so a side's commonest value is free.
            most = counts[side].max(initial=1)
            shares = np.where((counts == most) & (most > 1), 1, counts / max(counts[side].sum(), 1))
            log_chance += np.log(np.where(side, shares, 1))[position]
    return log_chance + np.log(len(logits)) < np.log(BY_CHANCE)
