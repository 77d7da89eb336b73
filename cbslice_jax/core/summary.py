"""One pass over all errors, which assigns them and gathers what steps 3 and 4 need."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int

from cbslice_jax.core.explain import Profile
from cbslice_jax.core.rank import Coherence
from cbslice_jax.core.rows import Rows
from cbslice_jax.core.slicer import Slicer, Verdict, narrow
from cbslice_jax.core.support.blocks import rows_per_block, take
from cbslice_jax.core.support.sharding import Devices


class Totals(NamedTuple):
    """Sums over each slice's members."""

    classes: Int[Array, "2 slices classes"]
    """How many members have each label, and each prediction."""
    profile: Profile
    coherence: Coherence


def summarise(
    devices: Devices,
    slicer: Slicer,
    extremes: tuple[Float[Array, "#concepts"], Float[Array, "#concepts"]],
    rows: Rows,
    errors: Int[Array, " rows"],
    num_errors: Int[Array, ""],
) -> tuple[Verdict, Totals]:
    """Each row's verdict (slice −1 if it is not among the `errors`), and the totals over all devices."""
    (length, concepts), dtype = rows.logits.shape, rows.logits.dtype
    slices, classes = len(slicer.reach), len(slicer.selection.class_ectp)
    off, on = (jnp.broadcast_to(value, concepts)[slicer.selection.concepts] for value in extremes)
    block = min(length, max(64, rows_per_block(4 * slicer.mixture.means.size)))

    @jax.jit
    def assess(index: Int[Array, " block"]) -> tuple[Verdict, Totals]:
        some = take(rows, index)
        some = some._replace(logits=jnp.where(index[:, None] < length, some.logits, 0))
        scores = jax.vmap(slicer.scores)(some)
        verdicts = jax.vmap(slicer.verdict)(some, scores)
        ecsa = jax.vmap(slicer.ecsa, (0, 0, None, None))(some, scores, off, on)
        members = jax.nn.one_hot(jnp.where(index < length, verdicts.slice, -1), slices, dtype=dtype)
        membership = members * jax.nn.softmax(scores)
        logits, annotations, labels, predictions = jax.vmap(narrow, (0, None))(some, slicer.selection)
        counts = jnp.einsum(
            "rs,vrc->vsc", members, jax.nn.one_hot(jnp.stack([labels, predictions]), classes, dtype=dtype)
        )
        return verdicts, Totals(
            counts.astype(jnp.int32),
            Profile.of(membership, ecsa, logits, annotations),
            Coherence.of(membership, logits, predictions, classes),
        )

    def add_block(step: Int[Array, ""], state: tuple[Verdict, Totals]) -> tuple[Verdict, Totals]:
        index = jnp.take(errors, step * block + jnp.arange(block), mode="fill", fill_value=length)
        verdicts, totals = assess(index)
        return (
            jax.tree.map(lambda whole, part: whole.at[index].set(part, mode="drop"), state[0], verdicts),
            jax.tree.map(jnp.add, state[1], totals),
        )

    unassigned = Verdict(jnp.full(length, -1, jnp.int32), jnp.zeros(length, dtype), jnp.zeros(length, dtype))
    nothing = jax.tree.map(jnp.zeros_like, assess.eval_shape(errors[:block])[1])
    verdicts, totals = lax.fori_loop(0, (num_errors + block - 1) // block, add_block, (unassigned, nothing))
    return verdicts, devices.total(totals)
