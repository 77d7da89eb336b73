"""What stands in the head's place for a classifier that has no concepts."""

import dataclasses

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PyTree

from cbslice_jax._core.heads.base import BaseHead


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class NoHead(BaseHead):
    """Each row's one "logit" says how sure the classifier is, and its prediction comes separately."""

    num_classes: int = dataclasses.field(metadata={"static": True})
    has_concepts = False

    def forward(self, values: Float[Array, " 1"], context: PyTree) -> Float[Array, " classes"]:
        return jnp.zeros(self.num_classes, values.dtype)

    def margin(self, logits: Float[Array, " 1"], context: PyTree) -> Float[Array, ""]:
        return logits[0]
