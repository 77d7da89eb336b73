"""The settings of `discover`, and the steps that they stand for."""

import dataclasses
from collections.abc import Callable
from typing import Any, Literal, NamedTuple, Self, get_args

import jax
import optax
from jaxtyping import Array, Float, PRNGKeyArray

from cbslice_jax._core.data import Data
from cbslice_jax._core.evidence.confirm import confirm_by_error_rate
from cbslice_jax._core.explain import Confirmation, ExplainByECSA, ExplainByRepair, Explanation
from cbslice_jax._core.fit import Fit
from cbslice_jax._core.members import Members
from cbslice_jax._core.mixture.loss import Auxiliary
from cbslice_jax._core.mixture.training import Training
from cbslice_jax._core.paper import FormAsPublished, FormBySoftmaxLayer
from cbslice_jax._core.patterns.form import FormFromBehaviour
from cbslice_jax._core.rank import rank_by_evidence, rank_by_gain, rank_by_informativeness
from cbslice_jax._core.select import SelectByECTP, Selection

RANKINGS = {"gain": rank_by_gain, "evidence": rank_by_evidence, "informativeness": rank_by_informativeness}


@jax.tree_util.register_static
class Recipe(NamedTuple):
    """The steps as hashable callables. Pass it as `config=`, with any of them replaced.

    Attributes:
      select: `(data) -> Selection`, the error-prone concepts.
      form: `(key, data, selection) -> Fit`, the slices.
      explain: `(data, members) -> Explanation`, their keywords and rules.
      rank: `(data, members, explanation) -> scores`, of which the highest ranks first.
      confirm: `(data, members, explanation) -> Confirmation`, their tests. It runs before `rank`.
    """

    select: Callable[[Data], Selection]
    form: Callable[[PRNGKeyArray, Data, Selection], Fit]
    explain: Callable[[Data, Members], Explanation]
    rank: Callable[[Data, Members, Explanation], Float[Array, " slices"]]
    confirm: Callable[[Data, Members, Explanation], Confirmation] = confirm_by_error_rate


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True, kw_only=True)
class Config:
    """Static settings. `Config()` needs no tuning, and `Config.paper()` is the published method.

    Attributes:
      max_slices: the capacity for slices.
      num_slices: how many slices to fit; `None` chooses from the data.
      max_concepts: the capacity for error-prone concepts; `None` is no limit.
      max_errors: the filter and the mixture are fitted to a sample of at most this many errors;
        `None` is all of them. Rules, assignments, keywords and ranks use every row either way.
      concept_filter: "ectp" keeps each class's top concepts. "ectp+repair" adds those whose flip
        repairs errors, then fills the capacity. "none" keeps all concepts, whatever the capacity.
      concepts_per_class: the paper's t_e; `None` is 3, or 10 with two classes.
      num_keywords: the paper's t_k.
      warm_start: form and explain slices by how errors depart from correct rows. Otherwise start at
        random on raw logits and explain by ECSA, as published.
      model: "linear" replaces the mixture with a softmax layer, and drops L_GMM.
      auxiliary: what the auxiliary heads predict.
      aux_weight: the paper's λ.
      epochs: passes of the optimiser.
      batch_size: errors in each step.
      batches_per_epoch: an epoch is this many batches of evenly spaced errors;
        `None` is one shuffled pass over the errors.
      rank_by: "gain" is the errors that one fix should remove, "evidence" how clearly a slice's rule
        fails more often than the other rows, and "informativeness" the paper's SI.
    """

    max_slices: int = FormFromBehaviour.capacity
    num_slices: int | None = None
    max_concepts: int | None = SelectByECTP.capacity
    max_errors: int | None = SelectByECTP.max_errors
    concept_filter: Literal["ectp+repair", "ectp", "none"] = "ectp+repair"
    concepts_per_class: int | None = None
    num_keywords: int = ExplainByRepair.count
    warm_start: bool = True
    model: Literal["mixture", "linear"] = "mixture"
    auxiliary: tuple[Auxiliary, ...] = Training.auxiliary
    aux_weight: float = Training.aux_weight
    epochs: int = Training.epochs
    batch_size: int = Training.batch_size
    batches_per_epoch: int | None = Training.batches_per_epoch
    rank_by: Literal["gain", "evidence", "informativeness"] = "gain"

    def __post_init__(self) -> None:
        object.__setattr__(self, "auxiliary", tuple(self.auxiliary))
        for field in dataclasses.fields(self):
            value = getattr(self, field.name)
            if field.name == "auxiliary":
                allowed, valid = f"some of {get_args(Auxiliary)}", set(value) <= set(get_args(Auxiliary))
            elif isinstance(field.default, str):
                allowed, valid = f"one of {get_args(field.type)}", value in get_args(field.type)
            else:
                least = 0 if field.name in ("warm_start", "aux_weight", "epochs") else 1
                allowed = f"at least {least}"
                valid = type(None) in get_args(field.type) if value is None else value >= least
            if not valid:
                raise ValueError(f"`{field.name}` must be {allowed}, not {value!r}.")
        if self.model == "linear" and (self.warm_start or not self.auxiliary):
            raise ValueError("`model='linear'` needs `warm_start=False` and at least one auxiliary head.")

    @classmethod
    def paper(cls, **changes: Any) -> Self:
        """The published method with its authors' settings, apart from any `changes`.

        >>> Config.paper(auxiliary=("true",)).num_slices
        10
        """
        published: dict[str, Any] = dict(
            num_slices=FormAsPublished.num_slices,
            max_concepts=None,
            max_errors=None,
            concept_filter="ectp",
            warm_start=False,
            epochs=FormAsPublished.training.epochs,
            batch_size=FormAsPublished.training.batch_size,
            batches_per_epoch=None,
            rank_by="informativeness",
        )
        return cls(**published | changes)

    @property
    def slice_capacity(self) -> int:
        """The length of every per-slice array."""
        return self.num_slices or self.max_slices

    def recipe(self, optimizer: optax.GradientTransformation | None = None) -> Recipe:
        """The steps that these settings stand for, with any optax `optimizer` in place of their own.

        >>> Config.paper().recipe().explain
        ExplainByECSA(count=5)
        """
        select = SelectByECTP(
            per_class=self.concepts_per_class,
            capacity=None if self.concept_filter == "none" else self.max_concepts,
            fill=self.concept_filter != "ectp",
            max_errors=self.max_errors,
        )
        names = "auxiliary", "aux_weight", "epochs", "batch_size", "batches_per_epoch"
        training = Training(optimizer=optimizer, **{name: getattr(self, name) for name in names})
        capacity = self.slice_capacity
        if not self.warm_start:
            kind = FormBySoftmaxLayer if self.model == "linear" else FormAsPublished
            published = kind(num_slices=capacity, max_errors=self.max_errors, training=training)
            return Recipe(select, published, ExplainByECSA(count=self.num_keywords), RANKINGS[self.rank_by])
        form = FormFromBehaviour(
            capacity=capacity,
            is_exact=self.num_slices is not None,
            max_errors=self.max_errors,
            training=training,
        )
        return Recipe(select, form, ExplainByRepair(count=self.num_keywords), RANKINGS[self.rank_by])
