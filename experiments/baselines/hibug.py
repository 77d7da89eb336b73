"""HiBug2-style enumeration (after Chen et al. 2025): inaccurate conjunctions of up to three concept values.

The original tags images with a vision-language model. Here the concepts are the tags.
"""

from collections.abc import Iterator
from itertools import islice, product

import numpy as np
from jaxtyping import Bool, Float, Int

from experiments.case import Outputs
from experiments.slicing import Search, Slicing

MARGIN = 0.2  # how far a slice's error rate must exceed the overall one


def conditions(concepts: Float[np.ndarray, "rows concepts"]) -> Bool[np.ndarray, "rows conditions"]:
    """The distinct columns of "present" and "absent". Column 0 always holds; NaN matches nothing else."""
    table = np.column_stack([np.ones(len(concepts), bool), concepts > 0.5, concepts <= 0.5])
    first_uses = {column.tobytes(): index for index, column in reversed(list(enumerate(table.T)))}
    return table[:, sorted(first_uses.values())]


def count_triples(
    table: Bool[np.ndarray, "rows conditions"],
) -> Float[np.ndarray, "conditions conditions conditions"]:
    """How many rows meet each three conditions. Triples with condition 0 are the shorter conjunctions."""
    values = table.astype(np.float32)
    return np.stack([values[rows].T @ values[rows] for rows in table.T])


def conjunctions(
    table: Bool[np.ndarray, "rows conditions"],
    errors: Bool[np.ndarray, " rows"],
    min_size: int,
    min_rate: float,
) -> tuple[Int[np.ndarray, "found 3"], Float[np.ndarray, " found"], Float[np.ndarray, " found"]]:
    """Conjunctions that are large and inaccurate enough and no more accurate than a parent; rates; sizes."""
    sizes = count_triples(table)
    rates = count_triples(table[errors]) / sizes.clip(1)
    a, b, c = np.ogrid[tuple(map(slice, sizes.shape))]
    is_canonical = ((a < b) | (a + b == 0)) & ((b < c) | (b + c == 0))
    beats_parents = (rates >= rates[:1]) & (rates >= rates[:, :1]) & (rates >= rates[:, :, :1])
    found = is_canonical & beats_parents & (sizes >= min_size) & (rates >= min_rate)
    return np.argwhere(found), rates[found], sizes[found]


def ranked_slices(
    concepts: Float[np.ndarray, "rows concepts"], outputs: Outputs, min_size: int
) -> Iterator[Bool[np.ndarray, " rows"]]:
    """Distinct member sets within each true class: least accurate first, then largest."""
    errors, tables, found = outputs.errors, {}, []
    for label in np.unique(outputs.labels[errors]):
        rows = outputs.labels == label
        tables[label] = conditions(concepts[rows])
        triples, rates, sizes = conjunctions(tables[label], errors[rows], min_size, errors.mean() + MARGIN)
        found.append((np.full(len(rates), label), triples, rates, sizes))
    labels, triples, rates, sizes = map(np.concatenate, zip(*found, strict=True))
    seen = set()
    for index in np.lexsort((np.count_nonzero(triples, axis=1), -sizes, -rates)):
        members = outputs.labels == labels[index]
        members[members.copy()] = tables[labels[index]][:, triples[index]].all(axis=1)
        if (signature := members.tobytes()) not in seen:
            seen.add(signature)
            yield members


def search(outputs: Outputs, seed: int) -> Search:
    """Membership is binary, so all members are equally sure."""
    sources = {"annotated": outputs.concepts, "predicted": (outputs.concept_logits > 0).astype(float)}
    for (name, concepts), min_size in product(sources.items(), (10, 30)):
        top = list(islice(ranked_slices(concepts, outputs, min_size), 1000)) or [
            np.zeros_like(outputs.errors)
        ]
        for count in (10, 100, 1000):
            members = np.stack(top[:count], axis=1)[outputs.errors]
            slicing = Slicing.from_overlapping(members, np.zeros(members.shape))
            yield f"top {count}, {name} concepts, {min_size} rows or more", slicing
