"""A head that is any function or Flax module."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, PyTree

from cbslice_jax._core.heads import callables
from cbslice_jax._core.heads.base import BaseHead, Inputs
from cbslice_jax._core.heads.dense import LinearHead, MLPHead
from cbslice_jax._core.heads.layers import plain_layers
from cbslice_jax._core.support.numerics import as_float, full_precision
from cbslice_jax._core.support.shapes import one_row


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, init=False, eq=False)
class Head(BaseHead):
    """Any callable from one row of concept values to class logits, or to one logit.

    Args:
      function: a function, a callable pytree, or an NNX or Linen module or one of its methods.
        Flax modules run in inference mode. With `context=`, it gets the row's context as well.
      variables: a Linen module's variables.

    >>> Head(lambda values: values[0] - values[1], inputs="logits")(jnp.array([3.0, 1.0])).tolist()
    [0.0, 2.0]
    """

    function: Callable[..., Any]

    def __init__(
        self,
        function: Any,
        variables: PyTree | None = None,
        *,
        inputs: Inputs,
        off: ArrayLike | None = None,
        on: ArrayLike | None = None,
        concept_groups: Any = None,
    ) -> None:
        super().__init__(inputs=inputs, off=off, on=on, concept_groups=concept_groups)
        object.__setattr__(self, "function", callables.as_pytree(function, variables))

    def forward(self, values: Float[Array, " concepts"], context: PyTree) -> Float[Array, " outputs"]:
        outputs = jnp.atleast_1d(self.function(values) if context is None else self.function(values, context))
        if outputs.ndim != 1:
            raise ValueError(
                f"The head must return one row's class logits, but returned shape {outputs.shape}."
            )
        return outputs

    @full_precision
    def prepared(self, concept_logits: Float[ArrayLike, "rows concepts"], context: PyTree) -> BaseHead:
        super().prepared(concept_logits, context)
        if context is None and (structured := self.as_arrays()):
            return structured.prepared(concept_logits, None)
        rows = (jax.eval_shape(as_float, concept_logits), *([] if context is None else [context]))
        return dataclasses.replace(self, function=callables.snapshot(self.function, *one_row(rows)))

    def as_arrays(self, *, ignore_rounding: bool = False) -> LinearHead | MLPHead | None:
        """The same function as a linear or MLP head, or `None` if it may compute anything else.

        Args:
          ignore_rounding: accept layers that differ only by a lower `dtype` or `precision`.
        """
        layers = plain_layers(self.function)
        if not layers or (any(layer.rounds for layer in layers) and not ignore_rounding):
            return None
        settings = {field.name: getattr(self, field.name) for field in dataclasses.fields(BaseHead)}
        if len(layers) == 1:
            return LinearHead(layers[0].weight, layers[0].bias, **settings)
        hidden, output = layers
        return MLPHead(hidden.weight, hidden.bias, output.weight, output.bias, **settings)
