"""Shape checks, which raise while tracing."""

import jax
import jax.numpy as jnp
from jaxtyping import ArrayLike, PyTree


def one_row(rows: PyTree) -> PyTree:
    """The shapes and types of a single row."""
    return jax.tree.map(lambda array: jax.ShapeDtypeStruct(array.shape[1:], jax.typeof(array).dtype), rows)


def check_logits(concept_logits: ArrayLike, concepts: int | None = None) -> None:
    """Raises unless the logits are a matrix with columns, `concepts` of them if given."""
    shape = jnp.shape(concept_logits)
    if len(shape) != 2 or shape[1] == 0 or concepts not in (None, shape[1]):
        raise ValueError(f"`concept_logits` must have shape (rows, {concepts or 'concepts'}), not {shape}.")


def check_shape(name: str, array: ArrayLike | None, *expected: int) -> None:
    """Raises unless the array is `None` or has the expected shape."""
    if array is not None and jnp.shape(array) != expected:
        raise ValueError(
            f"`{name}` must have shape {expected} to match `concept_logits`, not {jnp.shape(array)}."
        )


def check_classes(name: str, classes: ArrayLike | None, rows: int) -> None:
    """Raises unless there is one class index a row, as a vector or a column."""
    if classes is not None and jnp.shape(classes) != (rows, 1):
        check_shape(name, classes, rows)


def check_context(context: PyTree, rows: int) -> None:
    """Raises unless every array of the context has one entry a row."""
    for leaf in jax.tree.leaves(context):
        check_shape("context", leaf, rows, *jnp.shape(leaf)[1:])
