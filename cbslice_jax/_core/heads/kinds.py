"""What a model's concept outputs mean: independent logits, exclusive groups, or scores on any scale.

Everything here takes NumPy or JAX arrays, with the concepts along the last axis.
"""

import dataclasses
import functools
import math
from typing import Any, NamedTuple, Self

import jax
import numpy as np
from jaxtyping import ArrayLike, Bool, Float, Int

from cbslice_jax._core.support.numerics import ON, namespace

PERCENTILES = (5.0, 95.0)
"""A score's low and high values. They stand for these probabilities too."""
SCORE_SPAN = 2 * math.log(PERCENTILES[1] / PERCENTILES[0])


class _Layout(NamedTuple):
    """Each group's `members`, padded with its first, and each concept's `group` and `place` in it."""

    members: Int[np.ndarray, "groups places"]
    is_member: Bool[np.ndarray, "groups places"]
    group: Int[np.ndarray, " concepts"]
    place: Int[np.ndarray, " concepts"]
    is_grouped: Bool[np.ndarray, " concepts"]


@functools.cache
def _layout(groups: tuple[int, ...]) -> _Layout:
    numbers = np.array(groups)
    belongs = numbers == np.unique(numbers[numbers >= 0])[:, None]
    members = np.argsort(~belongs, axis=1, kind="stable")[:, : belongs.sum(1).max()]
    is_member = np.take_along_axis(belongs, members, 1)
    place = (belongs * (belongs.cumsum(1) - 1)).sum(0)
    return _Layout(
        np.where(is_member, members, members[:, :1]), is_member, belongs.argmax(0), place, numbers >= 0
    )


def check_groups(concept_groups: Any) -> tuple[int, ...] | None:
    """The groups as a hashable tuple; `None` if every concept is independent."""
    if concept_groups is None:
        return None
    numbers = np.asarray(concept_groups)
    if numbers.ndim != 1 or numbers.dtype.kind not in "iuf" or ((numbers % 1 != 0) | (numbers < -1)).any():
        raise ValueError("`concept_groups` must hold each concept's group number, or −1 for none.")
    groups, sizes = np.unique(numbers[numbers >= 0], return_counts=True)
    if (sizes == 1).any():
        raise ValueError(
            f"Group {groups[sizes.argmin()]:g} of `concept_groups` has one concept, which would always be "
            "present: mark an independent concept with −1."
        )
    return tuple(map(int, numbers)) if len(groups) else None


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class Kinds:
    """How to read a row of concept outputs, and how to intervene on it. A head has it as `head.kinds`.

    Attributes:
      off, on: the outputs that an intervention sets, scalar or per concept.
      groups: each concept's exclusive group, or −1; `None` if there is no group.
      are_scores: whether the outputs are scores, whose `off` and `on` are their low and high percentiles.

    >>> Kinds(groups=(0, 0, -1)).present(np.array([2.0, 3.0, 1.0])).tolist()
    [False, True, True]
    """

    off: Float[ArrayLike, "#concepts"] = -ON
    on: Float[ArrayLike, "#concepts"] = ON
    groups: tuple[int, ...] | None = dataclasses.field(default=None, metadata={"static": True})
    are_scores: bool = dataclasses.field(default=False, metadata={"static": True})

    @property
    def is_grouped(self) -> Bool[np.ndarray, "#concepts"]:
        return np.zeros(1, bool) if self.groups is None else _layout(self.groups).is_grouped

    def over_group[Outputs: Any](self, reduction: str, values: Outputs) -> Outputs:
        """Each concept's value replaced by its group's "sum" or "max". An independent one keeps its own."""
        if self.groups is None:
            return values
        xp, layout = namespace(values), _layout(self.groups)
        members = values[..., layout.members]
        totals = members.max(-1) if reduction == "max" else members.sum(-1, where=layout.is_member)
        return xp.where(layout.is_grouped, totals[..., layout.group], values)

    def standard[Outputs: Any](self, outputs: Outputs) -> Outputs:
        """Logits that do not depend on a group's shift, or on a score's scale and offset."""
        xp = namespace(outputs)
        if self.are_scores:
            low, high = (xp.asarray(value, outputs.dtype) for value in (self.off, self.on))
            return (outputs - (low + high) / 2) * (SCORE_SPAN / xp.where(high > low, high - low, xp.inf))
        if self.groups is None:
            return outputs
        mean = self.over_group("sum", outputs) / self.over_group("sum", xp.ones_like(outputs))
        return outputs - xp.where(self.is_grouped, mean, 0)

    def probabilities[Outputs: Any](self, outputs: Outputs) -> Outputs:
        """A sigmoid for each independent concept, and a softmax for each group."""
        xp = namespace(outputs)
        sigmoid = 0.5 + 0.5 * xp.tanh(0.5 * (self.standard(outputs) if self.are_scores else outputs))
        if self.groups is None:
            return sigmoid
        mass = xp.exp(outputs - self.over_group("max", outputs))
        return xp.where(self.is_grouped, mass / self.over_group("sum", mass), sigmoid)

    def present(self, outputs: Any) -> Any:
        """Which concepts the model sees: those above 0, each group's likeliest, and high scores."""
        if self.groups is None:
            return self.standard(outputs) > 0
        layout = _layout(self.groups)
        wins = outputs[..., layout.members].argmax(-1)[..., layout.group] == layout.place
        return namespace(outputs).where(layout.is_grouped, wins, outputs > 0)

    def weights[Outputs: Any](self, outputs: Outputs) -> tuple[Outputs, Outputs]:
        """How much switching each concept off, and on, counts. A group's value is only ever chosen."""
        chance = self.probabilities(outputs)
        return namespace(outputs).where(self.is_grouped, 0, 1 - chance), chance

    def switched[Outputs: Any](self, outputs: Outputs, concept: Any, on: Any) -> Outputs:
        """One row with a concept switched on or off. In a group, that concept becomes its value."""
        xp = namespace(outputs)
        is_chosen = xp.arange(outputs.shape[-1]) == concept
        setting = xp.where(is_chosen & (on | self.is_grouped), self.on, self.off).astype(outputs.dtype)
        return xp.where(self.over_group("max", is_chosen), setting, outputs)

    def spanning(self, scores: Float[Any, "rows concepts"]) -> Self:
        """With the low and high percentiles of these scores, NaN apart, as `off` and `on`."""
        xp = namespace(scores)
        least, low, high, most = xp.nanpercentile(scores, xp.asarray([0, *PERCENTILES, 100]), axis=0)
        # A score that is nearly always the same still has its extremes.
        off, on = xp.where(high > low, low, least), xp.where(high > low, high, most)
        return dataclasses.replace(self, off=off.astype(scores.dtype), on=on.astype(scores.dtype))
