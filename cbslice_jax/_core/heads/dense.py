"""Heads that are given by their weights, whose interventions are known shifts."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, ArrayLike, Bool, Float, PyTree

from cbslice_jax._core.heads.base import BaseHead, two_or_more
from cbslice_jax._core.support.divergence import MAX_EXPONENT, kl_after_unit_shifts
from cbslice_jax._core.support.numerics import namespace


def _check_layer(name: str, weight: ArrayLike, bias: ArrayLike | None, width: int) -> None:
    shape = jnp.shape(weight)
    if len(shape) != 2 or shape[0] != width:
        raise ValueError(
            f"`{name}weight` must have shape ({width}, outputs), not {shape}. PyTorch stores its transpose."
        )
    if bias is not None and jnp.shape(bias) not in ((), shape[1:]):
        raise ValueError(f"`{name}bias` must have shape ({shape[1]},), not {jnp.shape(bias)}.")


def _affine(values: Float[Any, "*batch inputs"], weight: ArrayLike, bias: ArrayLike | None) -> Any:
    xp = namespace(values)
    product = values @ xp.asarray(weight, values.dtype)
    return product if bias is None else product + xp.asarray(bias, values.dtype)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class LinearHead(BaseHead):
    """`values @ weight + bias`. One column means two classes.

    >>> head = LinearHead(jnp.array([[2.0], [-1.0]]), jnp.zeros(1), inputs="hard")
    >>> head(jnp.array([3.0, -3.0])).tolist()
    [0.0, 2.0]
    """

    weight: Float[ArrayLike, "concepts outputs"]
    bias: Float[ArrayLike, " outputs"] | None = None

    def forward(self, values: Float[Any, "*rows concepts"], context: PyTree) -> Float[Any, "*rows outputs"]:
        return _affine(values, self.weight, self.bias)

    def intervened(
        self, logits: Float[Array, " concepts"], on: Bool[ArrayLike, "#concepts"], context: PyTree
    ) -> Float[Array, "concepts classes"]:
        return self(logits)[None] + self._shifts(logits, on, two_or_more(jnp.asarray(self.weight)))

    def ectp(self, logits: Float[Array, " concepts"], context: PyTree) -> Float[Array, " concepts"]:
        if not self._uses_products:
            return super().ectp(logits, context)
        weight = jnp.asarray(self.weight, logits.dtype)
        weight -= (weight.max(-1, keepdims=True) + weight.min(-1, keepdims=True)) / 2

        def by_products() -> Float[Array, " concepts"]:
            chances = self.kinds.weights(logits)
            moves = (self._settings(logits, on)[0] != self.consumed(logits) for on in (False, True))
            flips = sum(chance * moved for chance, moved in zip(chances, moves, strict=True))
            return flips * kl_after_unit_shifts(weight, logits <= 0, self(logits))

        return lax.cond(
            weight.max() <= MAX_EXPONENT, by_products, lambda: BaseHead.ectp(self, logits, context)
        )

    @property
    def _uses_products(self) -> bool:
        return self.inputs == "hard" and self.concept_groups is None and jnp.shape(self.weight)[1] > 16

    def elements_per_row(self, concepts: int, classes: int) -> int:
        if self._uses_products:
            return max(concepts, classes)
        if self.concept_groups:
            return 2 * concepts * classes
        # Shifted logits are fused into the sums over classes, and with two classes never stored.
        return -(-concepts * classes // (8 if classes == 2 else 4))

    def prepared(self, concept_logits: Float[ArrayLike, "rows concepts"], context: PyTree) -> BaseHead:
        _check_layer("", self.weight, self.bias, jnp.shape(concept_logits)[1])
        return super().prepared(concept_logits, context)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class MLPHead(BaseHead):
    """`relu(values @ hidden_weight + hidden_bias) @ weight + bias`."""

    hidden_weight: Float[ArrayLike, "concepts hidden"]
    hidden_bias: Float[ArrayLike, " hidden"] | None
    weight: Float[ArrayLike, "hidden outputs"]
    bias: Float[ArrayLike, " outputs"] | None

    def hidden(self, values: Float[Any, "*rows concepts"]) -> Float[Any, "*rows hidden"]:
        return namespace(values).maximum(_affine(values, self.hidden_weight, self.hidden_bias), 0)

    def forward(self, values: Float[Any, "*rows concepts"], context: PyTree) -> Float[Any, "*rows outputs"]:
        return _affine(self.hidden(values), self.weight, self.bias)

    def intervened(
        self, logits: Float[Array, " concepts"], on: Bool[ArrayLike, "#concepts"], context: PyTree
    ) -> Float[Array, "concepts classes"]:
        hidden = _affine(self.consumed(logits), self.hidden_weight, self.hidden_bias)
        shifted = hidden[None] + self._shifts(logits, on, self.hidden_weight)
        return two_or_more(_affine(jax.nn.relu(shifted), self.weight, self.bias))

    def elements_per_row(self, concepts: int, classes: int) -> int:
        return concepts * max(jnp.shape(self.weight)[0], classes) // 2

    def prepared(self, concept_logits: Float[ArrayLike, "rows concepts"], context: PyTree) -> BaseHead:
        _check_layer("hidden_", self.hidden_weight, self.hidden_bias, jnp.shape(concept_logits)[1])
        _check_layer("", self.weight, self.bias, jnp.shape(self.hidden_weight)[1])
        return super().prepared(concept_logits, context)
