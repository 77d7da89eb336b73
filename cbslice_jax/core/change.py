"""ECTP and ECSA: the expected change of the prediction, and of the slice, for every row and concept."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, PyTree

from cbslice_jax.core.divergence import LOG_FLOOR, expected_change, kl_in_parts
from cbslice_jax.core.form.mixture import Mixture
from cbslice_jax.core.heads import BaseHead
from cbslice_jax.core.support.blocks import map_rows, rows_per_block
from cbslice_jax.core.support.numerics import ON, finite, full_precision
from cbslice_jax.core.support.shapes import check_context, check_logits, one_row
from cbslice_jax.core.support.sharding import per_device

MAX_UNROLLED = 32
"""Writing out the sums over this many slices makes one kernel, which runs faster and compiles slower."""


def prepare(head: BaseHead, concept_logits: Float[ArrayLike, "rows concepts"], context: PyTree) -> BaseHead:
    """Checks that the head fits the rows, and returns it ready to be passed to a jitted function."""
    if not isinstance(head, BaseHead):
        raise ValueError("`head` must be a head: wrap your model as `Head(model, inputs=...)`.")
    check_logits(concept_logits)
    check_context(context, jnp.shape(concept_logits)[0])
    return head.prepared(concept_logits, context)


def num_classes(head: BaseHead, concept_logits: Float[Array, "rows concepts"], context: PyTree) -> int:
    """The number of classes that the head tells apart."""
    return jax.eval_shape(lambda *row: head(*row), *one_row((concept_logits, context))).shape[0]


def class_logits(
    head: BaseHead, concept_logits: Float[ArrayLike, "rows concepts"], context: PyTree = None
) -> Float[Array, "rows classes"]:
    """The head's class logits for every row. One logit z comes back as (0, z)."""
    return _class_logits(prepare(head, concept_logits, context), concept_logits, context)


@jax.jit
def _class_logits(
    head: BaseHead, concept_logits: Float[Array, "rows concepts"], context: PyTree
) -> Float[Array, "rows classes"]:
    rows = finite(concept_logits), context
    return per_device(lambda _, head, rows: (jax.vmap(head)(*rows), None), head, rows)[0]


def ectp(
    head: BaseHead, concept_logits: Float[ArrayLike, "rows concepts"], context: PyTree = None
) -> Float[Array, "rows concepts"]:
    """The expected change in target prediction: how far each concept can move the class distribution.

    Args:
      head: the model's head.
      concept_logits: the encoder's outputs.
      context: a pytree of per-row arrays, passed to the head as a second argument.

    >>> from cbslice_jax import LinearHead
    >>> head = LinearHead(jnp.array([[4.0], [0.0]]), jnp.array([-2.0]), inputs="hard")
    >>> [round(float(change), 2) for change in ectp(head, jnp.array([[0.1, 0.1]]))[0]]
    [0.72, 0.0]
    """
    return _ectp(prepare(head, concept_logits, context), concept_logits, context)


@jax.jit
@full_precision
def _ectp(
    head: BaseHead, concept_logits: Float[Array, "rows concepts"], context: PyTree
) -> Float[Array, "rows concepts"]:
    block = rows_per_block(
        head.elements_per_row(concept_logits.shape[1], num_classes(head, concept_logits, context))
    )

    def on_device(_: object, head: BaseHead, rows: PyTree) -> tuple[Float[Array, "rows concepts"], None]:
        return map_rows(lambda logits, context: head.ectp(finite(logits), context), *rows, block=block), None

    return per_device(on_device, head, (concept_logits, context))[0]


def slice_change(
    mixture: Mixture,
    scores: Float[Array, " slices"],
    logits: Float[Array, " concepts"],
    off: Float[Array, "#concepts"],
    on: Float[Array, "#concepts"],
    logit_weight: Float[Array, ""] | float = 1.0,
    *,
    unroll: bool = False,
) -> Float[Array, " concepts"]:
    """One row's ECSA, where the posterior's `scores` hold `logit_weight` times the mixture's log-density."""
    before = jax.nn.log_softmax(scores)
    parts = [slice(i, i + 1) for i in range(len(scores))] if unroll else [slice(None)]

    def divergence(values: Float[Array, " concepts"]) -> Float[Array, " concepts"]:
        shifts = (Mixture(*(field[part] for field in mixture)).shifts(logits, values) for part in parts)
        after = [before[None, part] + logit_weight * shift for part, shift in zip(parts, shifts, strict=True)]
        return kl_in_parts(after, [jnp.maximum(before[part], LOG_FLOOR) for part in parts])

    return expected_change(divergence, logits, off, on)


@jax.jit
def ecsa(
    mixture: Mixture,
    concept_logits: Float[ArrayLike, "rows concepts"],
    *,
    off: Float[ArrayLike, "#concepts"] = -ON,
    on: Float[ArrayLike, "#concepts"] = ON,
) -> Float[Array, "rows concepts"]:
    """The expected change in slice assignment: how far each concept can move the mixture's posterior.

    Args:
      mixture: the slices.
      concept_logits: the logits of the concepts that the mixture covers.
      off, on: the logits that an intervention sets, scalar or per concept.
    """
    check_logits(concept_logits, mixture.means.shape[1])

    def on_device(_: object, shared: PyTree, rows: PyTree) -> tuple[Float[Array, "rows concepts"], None]:
        mixture, off, on = shared

        def change(logits: Float[Array, " concepts"]) -> Float[Array, " concepts"]:
            return slice_change(
                mixture, mixture.log_joint(logits), logits, off, on, unroll=len(mixture.means) <= MAX_UNROLLED
            )

        return map_rows(
            lambda logits: change(finite(logits)), rows, block=rows_per_block(mixture.means.size)
        ), None

    return per_device(on_device, (mixture, off, on), concept_logits)[0]
