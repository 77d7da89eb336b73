"""Works out which rows are not independent evidence: those of one subject, and copies of one row."""

from typing import Any

import numpy as np
from jaxtyping import Bool, Float, Int, UInt64
lazy from scipy.sparse import coo_array, csgraph

from cbslice_jax._inputs.values import UNKNOWN_WORDS, check_column

# Identical rows are copies if fewer coincidences than this are expected.
BY_CHANCE = 0.01
HASHED_AT_ONCE = 8
DIGESTED_CONCEPTS = 16
NO_SUBJECT = UNKNOWN_WORDS | {"nat", "missing", "n.a.", "#n/a", "-", "--", "-1", "-1.0"}


def find_subjects(
    subjects: Any, logits: Float[np.ndarray, "n k"], concepts: Float[np.ndarray, "n k"] | None
) -> Int[np.ndarray, " n"]:
    """A number for each row's subject, from 0. A row without one is its own."""
    return joined([_originals(logits, concepts), named_subjects(subjects, len(logits))])


def named_subjects(subjects: Any, rows: int) -> Int[np.ndarray, " n"]:
    """The first row with each row's subject, as the user named them."""
    if subjects is None:
        return np.arange(rows)
    # As objects, or one long name would make NumPy reserve its length for every row.
    subjects = np.array(subjects, object) if isinstance(subjects, list | tuple) else subjects
    column = check_column(subjects, "subjects", rows)
    if column.dtype.kind in "iu":
        return np.where(column == -1, np.arange(rows), first_alike(column))
    first: dict[str, int] = {}
    names = (str(name).strip() for name in column.tolist())
    return np.array(
        [row if name.lower() in NO_SUBJECT else first.setdefault(name, row) for row, name in enumerate(names)]
    )


def joined(links: list[Int[np.ndarray, " n"]]) -> Int[np.ndarray, " n"]:
    """A number from 0 for each set of rows that the links connect. A link gives each row another."""
    rows = np.arange(len(links[0]))
    links = [link for link in links if (link != rows).any()]
    if len(links) < 2:
        return np.unique(links[0], return_inverse=True)[1] if links else rows
    edges = np.tile(rows, len(links)), np.concatenate(links)
    graph = coo_array((np.ones(len(edges[0])), edges), (len(rows), len(rows)))
    return csgraph.connected_components(graph, directed=False)[1]


def first_alike(keys: np.ndarray) -> Int[np.ndarray, " n"]:
    """The first row with the same key as each."""
    _, first, group = np.unique(keys, return_index=True, return_inverse=True)
    return first[group]


def digests(logits: Float[np.ndarray, "n k"]) -> UInt64[np.ndarray, " n"]:
    """A hash of each row's outputs, by which a comparison notices rows that have moved."""
    return _hashes(logits[:, :DIGESTED_CONCEPTS], np.random.default_rng(0))


def _hashes(table: Float[np.ndarray, "n k"], rng: np.random.Generator) -> UInt64[np.ndarray, " n"]:
    bits = np.ascontiguousarray(table).view(np.uint32)
    return (bits ^ bits >> 16) @ rng.integers(2**64, size=bits.shape[1], dtype=np.uint64)


def _identical(*tables: Float[np.ndarray, "n k"]) -> Int[np.ndarray, " n"]:
    """The first row with the same bits as each. Rows drop out as soon as their hash is unique."""
    rng, result = np.random.default_rng(0), np.arange(len(tables[0]))
    rows, hashes = result.copy(), np.zeros(len(result), np.uint64)
    for table in tables:
        for start in range(0, table.shape[1], HASHED_AT_ONCE):
            hashes += _hashes(table[rows, start : start + HASHED_AT_ONCE], rng)
            ordered = np.sort(hashes)
            recurs = np.isin(hashes, ordered[1:][ordered[1:] == ordered[:-1]])
            rows, hashes = rows[recurs], hashes[recurs]
    result[rows] = rows[first_alike(hashes)]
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
            shares = np.where((counts == most) & (most > 1), 1, counts / max(int(counts[side].sum()), 1))
            log_chance += np.log(np.where(side, shares, 1))[position]
    return log_chance + np.log(len(logits)) < np.log(BY_CHANCE)
