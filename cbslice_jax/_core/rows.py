"""What is known of each row."""

from typing import Any, NamedTuple, Self

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Int

from cbslice_jax._core.patterns.projection import Projection
from cbslice_jax._core.rules.rules import as_facts
from cbslice_jax._core.support.numerics import as_float
from cbslice_jax._core.support.shapes import check_classes, check_logits, check_shape


class Rows(NamedTuple):
    """What is known of each row, in JAX or NumPy arrays.

    Unknown annotations are NaN, and unknown classes and metadata −1. The steps also get `suspects`,
    and their `embeddings` are those that `Data.projection` gives.
    """

    logits: Float[Any, "*rows concepts"]
    concepts: Float[Any, "*rows concepts"]
    labels: Int[Any, "*rows"]
    predictions: Int[Any, "*rows"]
    metadata: Int[Any, "*rows tests"] | None = None
    subjects: Int[Any, "*rows"] | None = None
    assignment: Int[Any, "*rows"] | None = None
    embeddings: Float[Any, "*rows width"] | None = None
    suspects: Any = None

    @property
    def facts(self) -> Int[Array, "*rows facts"]:
        return as_facts(self.concepts, self.metadata)

    def projected(self, projection: Projection) -> Self:
        assert self.embeddings is not None
        return self._replace(embeddings=projection(self.embeddings))

    @classmethod
    def checked(
        cls,
        concept_logits: ArrayLike,
        concepts: ArrayLike | None,
        labels: ArrayLike | None,
        predictions: ArrayLike | None,
        metadata: ArrayLike | None,
        subjects: ArrayLike | None = None,
        assignment: ArrayLike | None = None,
        embeddings: ArrayLike | None = None,
    ) -> Self:
        """Checks shapes, casts, and marks whatever is `None` as unknown."""
        check_logits(concept_logits)
        logits = as_float(concept_logits)
        check_shape("concepts", concepts, *logits.shape)
        check_classes("labels", labels, len(logits))
        check_classes("predictions", predictions, len(logits))
        check_shape("subjects", subjects, len(logits))
        check_shape("assignment", assignment, len(logits))
        if subjects is not None and not jnp.issubdtype(jnp.result_type(subjects), jnp.integer):
            raise ValueError("`subjects` must be integers; `audit` takes names as well.")
        if embeddings is not None:
            check_shape("embeddings", embeddings, len(logits), jnp.shape(embeddings)[-1])
            embeddings = jnp.asarray(embeddings, logits.dtype)
        if metadata is not None:
            check_shape("metadata", metadata, len(logits), jnp.shape(metadata)[-1])
            metadata = jnp.nan_to_num(metadata, nan=-1).astype(jnp.int8)

        def as_classes(values: ArrayLike | None) -> Int[Array, " rows"]:
            if values is None:
                return jnp.full_like(logits[:, 0], -1, jnp.int32)
            values = jnp.ravel(values)
            return jnp.where(values == values.astype(jnp.int32), values.astype(jnp.int32), -1)

        subjects = None if subjects is None else jnp.asarray(subjects).astype(int)
        given = None if assignment is None else as_classes(assignment)
        known = jnp.full_like(logits, jnp.nan) if concepts is None else jnp.asarray(concepts, logits.dtype)
        return cls(
            logits, known, as_classes(labels), as_classes(predictions), metadata, subjects, given, embeddings
        )
