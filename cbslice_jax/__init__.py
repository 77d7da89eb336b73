"""CB-SLICE: find where a concept bottleneck model fails, why, and what would fix it."""

# Each name is imported on first use, so that a program waits only for what it needs.
lazy import cbslice_jax.steps as steps
lazy from cbslice_jax._audit.audit import audit
lazy from cbslice_jax._audit.comparing import compare
lazy from cbslice_jax._audit.repair import Repair, repair
lazy from cbslice_jax._core.config import Config, Recipe
lazy from cbslice_jax._core.data import Status
lazy from cbslice_jax._core.discover import discover
lazy from cbslice_jax._core.evidence.causes import Cause
lazy from cbslice_jax._core.explain import Keywords, keywords, membership
lazy from cbslice_jax._core.heads.dense import LinearHead, MLPHead
lazy from cbslice_jax._core.heads.kinds import Kinds
lazy from cbslice_jax._core.heads.wrapped import Head
lazy from cbslice_jax._core.interventions import class_logits, ecsa, ectp
lazy from cbslice_jax._core.metrics import f1_at_k, matched_group_frequency, precision_at_k
lazy from cbslice_jax._core.mixture.density import Mixture
lazy from cbslice_jax._core.mixture.em import em
lazy from cbslice_jax._core.mixture.loss import AuxiliaryHead, Losses, loss
lazy from cbslice_jax._core.rank import informativeness
lazy from cbslice_jax._core.refit import refit_head
lazy from cbslice_jax._core.rules.finding import find_rules
lazy from cbslice_jax._core.rules.rules import Rules
lazy from cbslice_jax._core.select import top_concepts
lazy from cbslice_jax._core.slicer import Slicer, assign, covers
lazy from cbslice_jax._core.slices import Slices
lazy from cbslice_jax._core.track import Counts, track
lazy from cbslice_jax._inputs.measures import measures
lazy from cbslice_jax._inputs.sharded import shard_rows
lazy from cbslice_jax._report.comparison import Comparison
lazy from cbslice_jax._report.report import Report, load
lazy from cbslice_jax._report.storage.state import from_state, to_state
lazy from cbslice_jax.models.encoding import encode

__version__ = "0.3.0"

__all__ = [
    "AuxiliaryHead",
    "Cause",
    "Comparison",
    "Config",
    "Counts",
    "Head",
    "Keywords",
    "Kinds",
    "LinearHead",
    "Losses",
    "MLPHead",
    "Mixture",
    "Recipe",
    "Repair",
    "Report",
    "Rules",
    "Slicer",
    "Slices",
    "Status",
    "assign",
    "audit",
    "class_logits",
    "compare",
    "covers",
    "discover",
    "ecsa",
    "ectp",
    "em",
    "encode",
    "f1_at_k",
    "find_rules",
    "from_state",
    "informativeness",
    "keywords",
    "load",
    "loss",
    "matched_group_frequency",
    "measures",
    "membership",
    "precision_at_k",
    "refit_head",
    "repair",
    "shard_rows",
    "steps",
    "to_state",
    "top_concepts",
    "track",
]
