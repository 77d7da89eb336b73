"""Finds labels that are probably wrong: nearly all rows with the same annotations carry another.

A rare combination that the head never learnt is different, since its like rows share its label.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, UInt32

from cbslice_jax._core.rules.rules import as_facts
from cbslice_jax._core.support.blocks import map_rows, rows_per_block, sums_by, take
from cbslice_jax._core.support.sharding import Devices

TABLE_BITS = 18
FEWEST_LIKE_ROWS = 8
RAREST = 0.1
"""A label is odd if at most this share of its like rows carry it."""
AGREEMENT = 0.95
"""Annotations can speak against a label only if they settle the labels of this share of all rows."""


class Suspects(NamedTuple):
    """Rows with a suspect label, and those of them that are `scattered` as slips are.

    The others share their annotations and label more often than slips would. They may be one systematic
    mistake, or a minority that the concepts cannot tell apart, so they can still form a slice.
    """

    any: Bool[Array, "*rows"]
    scattered: Bool[Array, "*rows"]


def annotation_hashes(concepts: Float[Array, "*rows concepts"]) -> UInt32[Array, "*rows"]:
    factors = np.random.default_rng(0).integers(2**32, size=concepts.shape[-1], dtype=np.uint32)
    return ((as_facts(concepts) + 1).astype(jnp.uint32) * factors).sum(-1, dtype=jnp.uint32)


def odd_labels(
    devices: Devices, concepts: Float[Array, "rows concepts"], labels: Int[Array, " rows"], usable: Array
) -> Suspects:
    """The rows whose label is rare among those with the same annotations. Rows are counted by hash."""
    pattern = map_rows(annotation_hashes, concepts, block=rows_per_block(concepts.shape[1]))
    usable &= pattern != 0  # The hash of a row without annotations.
    places = _places(jnp.stack([pattern, pattern + (labels + 1).astype(jnp.uint32) * np.uint32(0x85EBCA6B)]))
    places += np.array([[0], [2**TABLE_BITS]], np.int32)
    table = sums_by(places.ravel(), jnp.tile(usable, 2).astype(jnp.int32), 2 * 2**TABLE_BITS)
    like, same_label = take(devices.total(table), places).astype(jnp.float32)

    is_judged = usable & (like > FEWEST_LIKE_ROWS)
    is_odd = is_judged & (same_label - 1 <= RAREST * (like - 1))
    is_settled = is_judged & (same_label >= (1 - 2 * RAREST) * like)
    odd, settled, judged = devices.total(jnp.stack([is_odd, is_settled, is_judged]).sum(1, dtype=jnp.float32))
    is_odd &= settled + odd >= AGREEMENT * judged
    slips = like * odd / jnp.maximum(judged, 1)
    return Suspects(is_odd, is_odd & (same_label <= slips + 3 * jnp.sqrt(slips) + 1))


def _places(hashes: UInt32[Array, "..."]) -> Int[Array, "..."]:
    return ((hashes ^ hashes >> 15) * np.uint32(0x9E3779B1) >> 32 - TABLE_BITS).astype(jnp.int32)
