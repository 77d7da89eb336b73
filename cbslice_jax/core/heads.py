"""A CBM's head: the map from one row of concept logits to class logits, and its interventions."""

import dataclasses
from collections.abc import Callable
from typing import Any, Literal, get_args

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, ArrayLike, Float, PyTree

from cbslice_jax.core.divergence import MAX_EXPONENT, expected_change, kl, kl_after_unit_shifts
from cbslice_jax.core.support import callables
from cbslice_jax.core.support.numerics import LARGEST, ON, as_float, full_precision
from cbslice_jax.core.support.shapes import one_row

Inputs = Literal["logits", "probs", "hard"]


def head_input(logits: Float[Array, "*shape"], inputs: Inputs) -> Float[Array, "*shape"]:
    """What a head of this kind consumes."""
    if inputs == "hard":
        return (logits > 0).astype(logits.dtype)
    return jax.nn.sigmoid(logits) if inputs == "probs" else logits


def _two_or_more(outputs: Float[Array, "*batch outputs"]) -> Float[Array, "*batch classes"]:
    """One logit z is the two-class head (0, z). A class that is masked with −inf becomes merely hopeless."""
    outputs = jnp.maximum(outputs, -LARGEST)
    return jnp.concatenate([jnp.zeros_like(outputs), outputs], -1) if outputs.shape[-1] == 1 else outputs


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class BaseHead:
    """What all heads share. Subclasses define `forward`, and may speed up `intervened`.

    Attributes:
      inputs: what the head consumes: "logits", "probs" or "hard". A wrong guess would be silently
        wrong, so there is no default.
      off, on: the logits that an intervention sets, scalar or per concept. `None` is ∓13.8155.
    """

    inputs: Inputs = dataclasses.field(metadata={"static": True})
    off: ArrayLike | None = None
    on: ArrayLike | None = None

    def __post_init__(self) -> None:
        if self.inputs not in get_args(Inputs):
            raise ValueError(f"`inputs` must be 'logits', 'probs' or 'hard', not {self.inputs!r}.")

    def forward(self, values: Float[Array, " concepts"], context: PyTree) -> Float[Array, " outputs"]:
        """The model's own outputs, from the values that it consumes."""
        raise NotImplementedError

    @full_precision
    def __call__(
        self, logits: Float[ArrayLike, " concepts"], context: PyTree = None
    ) -> Float[Array, " classes"]:
        """One row's class logits."""
        return _two_or_more(as_float(self.forward(head_input(as_float(logits), self.inputs), context)))

    def intervened(
        self, logits: Float[Array, " concepts"], values: Float[Array, " concepts"], context: PyTree
    ) -> Float[Array, "concepts classes"]:
        """Row i holds the class logits after setting concept i, and only that, to `values[i]`."""
        changed, unchanged = head_input(values, self.inputs), head_input(logits, self.inputs)
        rows = jnp.where(jnp.eye(len(logits), dtype=bool), changed[None], unchanged[None])
        return _two_or_more(as_float(jax.vmap(self.forward, (0, None))(rows, context)))

    def ectp(self, logits: Float[Array, " concepts"], context: PyTree) -> Float[Array, " concepts"]:
        """One row's expected change in the class distribution."""
        before = self(logits, context)
        return expected_change(
            lambda values: kl(self.intervened(logits, values, context), before), logits, *self.extremes
        )

    @property
    def extremes(self) -> tuple[Float[Array, "#concepts"], Float[Array, "#concepts"]]:
        """The off and on logits."""
        return jnp.asarray(-ON if self.off is None else self.off), jnp.asarray(
            ON if self.on is None else self.on
        )

    def elements_per_row(self, concepts: int, classes: int) -> int:
        """The size of the largest array that one row's `ectp` needs."""
        return concepts * max(concepts, classes)

    def prepared(self, concept_logits: Float[ArrayLike, "rows concepts"], context: PyTree) -> "BaseHead":
        """Checks shapes, and returns the fastest equivalent head, with the weights of this moment."""
        concepts = jnp.shape(concept_logits)[1]
        for name, value in (("off", self.off), ("on", self.on)):
            if value is not None and jnp.shape(value) not in ((), (concepts,)):
                raise ValueError(
                    f"`{name}` must be a scalar or have shape ({concepts},), not {jnp.shape(value)}."
                )
        return self

    def _shift(
        self, logits: Float[Array, " concepts"], values: Float[Array, " concepts"]
    ) -> Float[Array, " concepts"]:
        return head_input(values, self.inputs) - head_input(logits, self.inputs)


def _check_layer(name: str, weight: ArrayLike, bias: ArrayLike | None, width: int) -> None:
    shape = jnp.shape(weight)
    if len(shape) != 2 or shape[0] != width:
        raise ValueError(
            f"`{name}weight` must have shape ({width}, outputs), not {shape}. PyTorch stores its transpose."
        )
    if bias is not None and jnp.shape(bias) not in ((), shape[1:]):
        raise ValueError(f"`{name}bias` must have shape ({shape[1]},), not {jnp.shape(bias)}.")


def _affine(
    values: Float[Array, "*batch inputs"], weight: ArrayLike, bias: ArrayLike | None
) -> Float[Array, "*batch outputs"]:
    product = values @ jnp.asarray(weight, values.dtype)
    return (
        product
        if bias is None
        else product + jnp.broadcast_to(jnp.asarray(bias, values.dtype), product.shape)
    )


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

    def forward(self, values: Float[Array, " concepts"], context: PyTree) -> Float[Array, " outputs"]:
        return _affine(values, self.weight, self.bias)

    def intervened(
        self, logits: Float[Array, " concepts"], values: Float[Array, " concepts"], context: PyTree
    ) -> Float[Array, "concepts classes"]:
        weight = _two_or_more(jnp.asarray(self.weight, logits.dtype))
        return self(logits)[None] + self._shift(logits, values)[:, None] * weight

    def ectp(self, logits: Float[Array, " concepts"], context: PyTree) -> Float[Array, " concepts"]:
        if not self._uses_products:
            return super().ectp(logits, context)
        weight = jnp.asarray(self.weight, logits.dtype)
        weight -= (weight.max(-1, keepdims=True) + weight.min(-1, keepdims=True)) / 2

        def by_products() -> Float[Array, " concepts"]:
            up, down = (kl_after_unit_shifts(sign * weight, self(logits)) for sign in (1, -1))
            flipped = jnp.where(logits > 0, down, up)
            return expected_change(
                lambda values: jnp.abs(self._shift(logits, values)) * flipped, logits, *self.extremes
            )

        return lax.cond(
            weight.max() <= MAX_EXPONENT, by_products, lambda: BaseHead.ectp(self, logits, context)
        )

    @property
    def _uses_products(self) -> bool:
        return self.inputs == "hard" and jnp.shape(self.weight)[1] > 16

    def elements_per_row(self, concepts: int, classes: int) -> int:
        if self._uses_products:
            return 2 * max(concepts, classes)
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

    def forward(self, values: Float[Array, " concepts"], context: PyTree) -> Float[Array, " outputs"]:
        return _affine(
            jax.nn.relu(_affine(values, self.hidden_weight, self.hidden_bias)), self.weight, self.bias
        )

    def intervened(
        self, logits: Float[Array, " concepts"], values: Float[Array, " concepts"], context: PyTree
    ) -> Float[Array, "concepts classes"]:
        hidden = _affine(head_input(logits, self.inputs), self.hidden_weight, self.hidden_bias)
        shifts = self._shift(logits, values)[:, None] * jnp.asarray(self.hidden_weight, logits.dtype)
        return _two_or_more(_affine(jax.nn.relu(hidden[None] + shifts), self.weight, self.bias))

    def elements_per_row(self, concepts: int, classes: int) -> int:
        return concepts * max(jnp.shape(self.weight)[0], classes) // 2

    def prepared(self, concept_logits: Float[ArrayLike, "rows concepts"], context: PyTree) -> BaseHead:
        _check_layer("hidden_", self.hidden_weight, self.hidden_bias, jnp.shape(concept_logits)[1])
        _check_layer("", self.weight, self.bias, jnp.shape(self.hidden_weight)[1])
        return super().prepared(concept_logits, context)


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
    ) -> None:
        super().__init__(inputs=inputs, off=off, on=on)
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
        if context is None and (structured := self._structured()):
            return structured.prepared(concept_logits, None)
        rows = (jax.eval_shape(as_float, concept_logits), *([] if context is None else [context]))
        return dataclasses.replace(self, function=callables.snapshot(self.function, *one_row(rows)))

    def _structured(self) -> BaseHead | None:
        """The same head as plain arrays, where its interventions are known shifts."""
        call, settings = self.function, dict[str, Any](inputs=self.inputs, off=self.off, on=self.on)
        if isinstance(call, callables.LinenCall) and callables.is_layer(call.module, "linen", "Dense"):
            parameters = callables.unboxed(call.variables["params"])
            return LinearHead(parameters["kernel"], parameters.get("bias"), **settings)
        if not isinstance(call, callables.NnxCall) or call.method is not type(call.module).__call__:
            return None
        if callables.is_layer(call.module, "nnx", "Linear"):
            bias = call.module.bias
            return LinearHead(call.module.kernel[...], None if bias is None else bias[...], **settings)
        return (
            MLPHead(*call.module.relu_layers(), **settings) if hasattr(call.module, "relu_layers") else None
        )
