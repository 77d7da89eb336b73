"""The settings of `discover`."""

import dataclasses
from typing import Any, Literal, Self, get_args

import jax

Auxiliary = Literal["true", "predicted", "label", "prediction"]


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
      warm_start: start from EM on standardised logits, and let a row's annotations, label and
        prediction help to assign it. Otherwise start at random on raw logits, as published.
      seed_with_rules: in the warm start, first give a slice to each rule over annotations and
        label that fails more often than the other rows; EM groups the remaining errors.
      restarts: EM runs for each candidate number of slices.
      em_steps: iterations in each.
      model: "linear" replaces the mixture with a softmax layer, and drops L_GMM.
      auxiliary: what the auxiliary heads predict.
      aux_weight: the paper's λ.
      epochs: passes of the optimiser.
      batch_size: errors in each step.
      batches_per_epoch: an epoch is this many batches of evenly spaced errors;
        `None` is one shuffled pass over the errors.
      rank_by: "informativeness" is the paper's SI. "evidence" is how clearly a slice's rule
        fails more often than the other rows.
    """

    max_slices: int = 32
    num_slices: int | None = None
    max_concepts: int | None = 32
    max_errors: int | None = 4096
    concept_filter: Literal["ectp+repair", "ectp", "none"] = "ectp+repair"
    concepts_per_class: int | None = None
    num_keywords: int = 5
    warm_start: bool = True
    seed_with_rules: bool = True
    restarts: int = 2
    em_steps: int = 10
    model: Literal["mixture", "linear"] = "mixture"
    auxiliary: tuple[Auxiliary, ...] = ("true", "predicted")
    aux_weight: float = 10.0
    epochs: int = 8
    batch_size: int = 64
    batches_per_epoch: int | None = 4
    rank_by: Literal["evidence", "informativeness"] = "evidence"

    def __post_init__(self) -> None:
        object.__setattr__(self, "auxiliary", tuple(self.auxiliary))
        for field in dataclasses.fields(self):
            value = getattr(self, field.name)
            if field.name == "auxiliary":
                allowed, valid = f"some of {get_args(Auxiliary)}", set(value) <= set(get_args(Auxiliary))
            elif isinstance(field.default, str):
                allowed, valid = f"one of {get_args(field.type)}", value in get_args(field.type)
            else:
                least = 0 if field.name in ("warm_start", "seed_with_rules", "aux_weight", "epochs") else 1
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
            num_slices=10,
            max_concepts=None,
            max_errors=None,
            concept_filter="ectp",
            warm_start=False,
            epochs=200,
            batch_size=8,
            batches_per_epoch=None,
            rank_by="informativeness",
        )
        return cls(**published | changes)

    @property
    def slice_capacity(self) -> int:
        """The length of every per-slice array."""
        return self.num_slices or self.max_slices
