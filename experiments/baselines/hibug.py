"""HiBug2-style enumeration (after Chen et al. 2025): inaccurate conjunctions of up to three concept values.

The original tags images with a vision-language model. Here the concepts are the tags.
"""

from collections.abc import Iterator
from itertools import islice, product

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int

from experiments.case import Outputs
from experiments.slicing import Search, Slicing

DEPTHS, MIN_SIZES, COUNTS = (3, 1), (10, 30), (10, 100, 1000)
MARGINS = (0.2, 0.05)  # how far a slice's error rate must exceed the overall one
TRIPLE = ["first", "second", "third"]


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


def candidates(
    concepts: Float[np.ndarray, "rows concepts"], outputs: Outputs
) -> tuple[dict[int, Bool[np.ndarray, "rows conditions"]], pd.DataFrame]:
    """Each true class's conditions, and all conjunctions: least accurate, largest and shortest first."""
    errors, tables, found = outputs.errors, {}, []
    for label in np.unique(outputs.labels[errors]):
        rows = outputs.labels == label
        tables[label] = conditions(concepts[rows])
        triples, rates, sizes = conjunctions(
            tables[label], errors[rows], min(MIN_SIZES), errors.mean() + min(MARGINS)
        )
        columns = {"label": label, "margin": rates - errors.mean(), "size": sizes}
        found.append(pd.DataFrame(triples, columns=TRIPLE).assign(**columns, depth=(triples > 0).sum(axis=1)))
    return tables, pd.concat(found).sort_values(["margin", "size", "depth"], ascending=[False, False, True])


def distinct_members(
    tables: dict[int, Bool[np.ndarray, "rows conditions"]],
    ranked: pd.DataFrame,
    labels: Int[np.ndarray, " rows"],
) -> Iterator[Bool[np.ndarray, " rows"]]:
    """The members of each conjunction, without repeats."""
    seen = set()
    for label, *triple in ranked[["label", *TRIPLE]].itertuples(index=False):
        within_class = tables[label][:, triple].all(axis=1)
        if (signature := (label, within_class.tobytes())) not in seen:
            seen.add(signature)
            members = np.zeros(len(labels), bool)
            members[labels == label] = within_class
            yield members


def search(outputs: Outputs, seed: int) -> Search:
    """Membership is binary, so all members are equally sure."""
    sources = {"annotated": outputs.concepts, "predicted": (outputs.concept_logits > 0).astype(float)}
    for name, concepts in sources.items():
        if concepts is None:
            continue
        tables, found = candidates(concepts, outputs)
        for depth, size, margin in product(DEPTHS, MIN_SIZES, MARGINS):
            ranked = found[(found["depth"] <= depth) & (found["size"] >= size) & (found["margin"] >= margin)]
            top = list(islice(distinct_members(tables, ranked, outputs.labels), max(COUNTS)))
            members = np.stack(top or [np.zeros_like(outputs.errors)], axis=1)[outputs.errors]
            for count in COUNTS:
                slicing = Slicing.from_overlapping(members[:, :count], np.zeros(members.shape))
                yield f"top {count}, {name}, depth {depth}, size {size}, margin {margin}", slicing
