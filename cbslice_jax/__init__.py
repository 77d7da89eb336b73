"""CB-SLICE: find where a concept bottleneck model fails, why, and what would fix it."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from cbslice_jax import steps
    from cbslice_jax._audit.audit import audit
    from cbslice_jax._audit.comparing import compare
    from cbslice_jax._audit.repair import Repair, repair
    from cbslice_jax._core.config import Config, Recipe
    from cbslice_jax._core.data import Status
    from cbslice_jax._core.discover import discover
    from cbslice_jax._core.evidence.causes import Cause
    from cbslice_jax._core.explain import Keywords, keywords, membership
    from cbslice_jax._core.heads.dense import LinearHead, MLPHead
    from cbslice_jax._core.heads.kinds import Kinds
    from cbslice_jax._core.heads.wrapped import Head
    from cbslice_jax._core.interventions import class_logits, ecsa, ectp
    from cbslice_jax._core.metrics import f1_at_k, matched_group_frequency, precision_at_k
    from cbslice_jax._core.mixture.density import Mixture
    from cbslice_jax._core.mixture.em import em
    from cbslice_jax._core.mixture.loss import AuxiliaryHead, Losses, loss
    from cbslice_jax._core.rank import informativeness
    from cbslice_jax._core.refit import refit_head
    from cbslice_jax._core.rules.finding import find_rules
    from cbslice_jax._core.rules.rules import Rules
    from cbslice_jax._core.select import top_concepts
    from cbslice_jax._core.slicer import Slicer, assign, covers
    from cbslice_jax._core.slices import Slices
    from cbslice_jax._core.track import Counts, track
    from cbslice_jax._inputs.measures import measures
    from cbslice_jax._inputs.sharded import shard_rows
    from cbslice_jax._report.comparison import Comparison
    from cbslice_jax._report.report import Report, load
    from cbslice_jax._report.storage.state import from_state, to_state
    from cbslice_jax.models.encoding import encode

__version__ = "0.3.0"

# Each name is imported on first use, so that a program waits only for what it needs.
_NAMES_BY_MODULE = {
    "_inputs.measures": "measures",
    "_audit.audit": "audit",
    "_core.interventions": "class_logits ecsa ectp",
    "_core.config": "Config Recipe",
    "_core.data": "Status",
    "_core.discover": "discover",
    "_core.explain": "Keywords keywords membership",
    "_core.mixture.em": "em",
    "_core.mixture.loss": "AuxiliaryHead Losses loss",
    "_core.mixture.density": "Mixture",
    "_core.heads.dense": "LinearHead MLPHead",
    "_core.heads.wrapped": "Head",
    "_core.evidence.causes": "Cause",
    "_core.rules.finding": "find_rules",
    "_audit.comparing": "compare",
    "_core.heads.kinds": "Kinds",
    "_core.metrics": "f1_at_k matched_group_frequency precision_at_k",
    "_core.rank": "informativeness",
    "_core.refit": "refit_head",
    "_core.rules.rules": "Rules",
    "_core.select": "top_concepts",
    "_core.slicer": "Slicer assign covers",
    "_core.slices": "Slices",
    "_core.track": "Counts track",
    "_inputs.sharded": "shard_rows",
    "_audit.repair": "Repair repair",
    "models.encoding": "encode",
    "_report.storage.state": "from_state to_state",
    "_report.report": "Report load",
    "_report.comparison": "Comparison",
}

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


def __getattr__(name: str) -> Any:
    if name == "steps":
        return importlib.import_module(f"{__name__}.steps")
    for module, names in _NAMES_BY_MODULE.items():
        if name in names.split():
            return globals().setdefault(name, getattr(importlib.import_module(f"{__name__}.{module}"), name))
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
