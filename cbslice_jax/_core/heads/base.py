"""A CBM's head: the map from one row of concept logits to class logits, and its interventions."""

import dataclasses
from typing import Any, Literal, Self, get_args

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PyTree

from cbslice_jax._core.heads.kinds import Kinds, check_groups
from cbslice_jax._core.support.divergence import kl
from cbslice_jax._core.support.numerics import LARGEST, ON, as_float, full_precision, namespace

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
    has_concepts = True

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

    def speaks_for(self, label: Int[Array, ""]) -> Bool[ArrayLike, ""]:
        """Whether it can show why rows of this class fail. Only a stand-in may not."""
        return True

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

    def prepared(self, concept_logits: Float[ArrayLike, "rows concepts"], context: PyTree) -> BaseHead:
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
