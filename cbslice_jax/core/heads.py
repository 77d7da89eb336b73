"""A CBM's head: the map from one row of concept logits to class logits, and its interventions."""

import dataclasses
from collections.abc import Callable
from typing import Any, Literal, Self, get_args

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, ArrayLike, Bool, Float, PyTree

from cbslice_jax.core.kinds import Kinds, check_groups
from cbslice_jax.core.support import callables
from cbslice_jax.core.support.divergence import MAX_EXPONENT, kl, kl_after_unit_shifts
from cbslice_jax.core.support.layers import plain_layers
from cbslice_jax.core.support.numerics import LARGEST, ON, as_float, full_precision, namespace
from cbslice_jax.core.support.shapes import one_row

Inputs = Literal["logits", "probs", "hard", "scores"]


def head_input(outputs: Float[Any, "*rows concepts"], inputs: Inputs, kinds: Kinds) -> Any:
    """What a head of this kind consumes."""
    if inputs == "hard":
        return kinds.present(outputs).astype(outputs.dtype)
    return kinds.probabilities(outputs) if inputs == "probs" else outputs


def two_or_more(outputs: Float[Any, "*batch outputs"]) -> Float[Any, "*batch classes"]:
    """One logit z is the two-class head (0, z). A class that is masked with −inf becomes merely hopeless."""
    xp = namespace(outputs)
    outputs = xp.maximum(outputs, -LARGEST)
    return xp.concatenate([xp.zeros_like(outputs), outputs], -1) if outputs.shape[-1] == 1 else outputs


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class BaseHead:
    """What all heads share. Subclasses define `forward`, and may speed up `intervened`.

    Attributes:
      inputs: what the head consumes: "logits", "probs", "hard", or "scores" on any scale. A wrong guess
        would be silently wrong, so there is no default.
      off, on: the outputs that an intervention sets, scalar or per concept. `None` is ∓13.8155, or the
        5th and 95th percentiles of scores.
      concept_groups: for each concept, the number of its exclusive (softmax) group, or −1 for none.
    """

    inputs: Inputs = dataclasses.field(metadata={"static": True})
    off: ArrayLike | None = None
    on: ArrayLike | None = None
    concept_groups: Any = dataclasses.field(default=None, metadata={"static": True})

    def __post_init__(self) -> None:
        if self.inputs not in get_args(Inputs):
            raise ValueError(f"`inputs` must be one of {get_args(Inputs)}, not {self.inputs!r}.")
        object.__setattr__(self, "concept_groups", check_groups(self.concept_groups))
        if self.inputs == "scores" and self.concept_groups:
            raise ValueError("Scores cannot form `concept_groups`: give a group's logits instead.")

    @property
    def kinds(self) -> Kinds:
        """How its concepts are read and intervened on."""
        off, on = -ON if self.off is None else self.off, ON if self.on is None else self.on
        return Kinds(off, on, self.concept_groups, self.inputs == "scores")

    @property
    def needs_span(self) -> bool:
        return self.inputs == "scores" and (self.off is None or self.on is None)

    def spanning(self, scores: Float[Any, "rows concepts"]) -> Self:
        """With these scores' percentiles in place of a missing `off` or `on`."""
        span = self.kinds.spanning(scores)
        return dataclasses.replace(
            self, off=span.off if self.off is None else self.off, on=span.on if self.on is None else self.on
        )

    def consumed(self, outputs: Float[Any, "*rows concepts"]) -> Float[Any, "*rows concepts"]:
        return head_input(outputs, self.inputs, self.kinds)

    def forward(self, values: Float[Array, " concepts"], context: PyTree) -> Float[Array, " outputs"]:
        """The model's own outputs, from the values that it consumes."""
        raise NotImplementedError

    @full_precision
    def __call__(
        self, logits: Float[ArrayLike, " concepts"], context: PyTree = None
    ) -> Float[Array, " classes"]:
        """One row's class logits."""
        return two_or_more(as_float(self.forward(self.consumed(as_float(logits)), context)))

    def margin(self, logits: Float[Array, " concepts"], context: PyTree) -> Float[Array, ""]:
        """How far the likeliest class leads. Hard values would hide a near miss, so they are softened."""
        values = self.kinds.probabilities(logits) if self.inputs == "hard" else self.consumed(logits)
        scores = two_or_more(as_float(self.forward(values, context)))
        return scores.max() - jnp.where(jnp.arange(len(scores)) == scores.argmax(), -jnp.inf, scores).max()

    def intervened(
        self, logits: Float[Array, " concepts"], on: Bool[ArrayLike, "#concepts"], context: PyTree
    ) -> Float[Array, "concepts classes"]:
        """Row i holds the class logits after switching concept i on or off, as `on[i]` says."""
        values, (own, rest) = self.consumed(logits), self._settings(logits, on)
        is_own = jnp.eye(len(logits), dtype=bool)
        rows = jnp.where(is_own, own, jnp.where(self.kinds.over_group("max", is_own), rest, values))
        return two_or_more(as_float(jax.vmap(self.forward, (0, None))(rows, context)))

    def ectp(self, logits: Float[Array, " concepts"], context: PyTree) -> Float[Array, " concepts"]:
        """One row's expected change in the class distribution."""
        before, (if_off, if_on) = self(logits, context), self.kinds.weights(logits)
        off, on = (kl(self.intervened(logits, on, context), before) for on in (False, True))
        return if_off * off + if_on * on

    def elements_per_row(self, concepts: int, classes: int) -> int:
        """The size of the largest array that one row's `ectp` needs."""
        return concepts * max(concepts, classes)

    def prepared(self, concept_logits: Float[ArrayLike, "rows concepts"], context: PyTree) -> "BaseHead":
        """Checks shapes, and returns the fastest equivalent head, with the weights of this moment."""
        concepts = jnp.shape(concept_logits)[1]
        for name in ("off", "on", "concept_groups"):
            if (shape := np.shape(getattr(self, name))) not in ((), (concepts,)):
                raise ValueError(
                    f"`{name}` must have one entry for each of {concepts} concepts, not {shape}."
                )
        return self

    def _settings(
        self, logits: Float[Array, " concepts"], on: Bool[ArrayLike, "#concepts"]
    ) -> tuple[Float[Array, " concepts"], Float[Array, " concepts"]]:
        """What the head consumes for each concept when it is switched, and when a rival is chosen."""
        kinds, alone = self.kinds, Kinds()
        high, low = (
            head_input(jnp.broadcast_to(jnp.asarray(value, logits.dtype), logits.shape), self.inputs, alone)
            for value in (kinds.on, kinds.off)
        )
        if self.inputs in ("probs", "hard"):
            high, low = jnp.where(kinds.is_grouped, 1, high), jnp.where(kinds.is_grouped, 0, low)
        return jnp.where(on | kinds.is_grouped, high, low), low

    def _shifts(
        self, logits: Float[Array, " concepts"], on: Bool[ArrayLike, "#concepts"], weight: ArrayLike
    ) -> Float[Array, "concepts outputs"]:
        """Row i is the change in `values @ weight` from switching concept i."""
        values, (own, rest) = self.consumed(logits), self._settings(logits, on)
        weight = jnp.asarray(weight, logits.dtype)
        if self.concept_groups is None:
            return (own - values)[:, None] * weight
        return (own - rest)[:, None] * weight + self.kinds.over_group("sum", (rest - values) * weight.T).T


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
