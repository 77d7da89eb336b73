"""CB-SLICE: find where a concept bottleneck model fails, why, and what would fix it."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from cbslice_jax import steps
    from cbslice_jax.auditing.measures import measures
    from cbslice_jax.auditor import audit
    from cbslice_jax.core.change import class_logits, ecsa, ectp
    from cbslice_jax.core.config import Config, Recipe
    from cbslice_jax.core.data import Status
    from cbslice_jax.core.discover import discover
    from cbslice_jax.core.explain import Keywords, keywords, membership
    from cbslice_jax.core.form.em import em
    from cbslice_jax.core.form.loss import AuxiliaryHead, Losses, loss
    from cbslice_jax.core.form.mixture import Mixture
    from cbslice_jax.core.heads import Head, LinearHead, MLPHead
    from cbslice_jax.core.kinds import Kinds
    from cbslice_jax.core.metrics import f1_at_k, matched_group_frequency, precision_at_k
    from cbslice_jax.core.rank import informativeness
    from cbslice_jax.core.refit import refit_head
    from cbslice_jax.core.rules.rules import Rules
    from cbslice_jax.core.select import top_concepts
    from cbslice_jax.core.slicer import Slicer, assign, covers
    from cbslice_jax.core.slices import Slices
    from cbslice_jax.core.track import Counts, track
    from cbslice_jax.distributed import shard_rows
    from cbslice_jax.fixing import Repair, compare, repair
    from cbslice_jax.models.encoding import encode
    from cbslice_jax.report import Report, load
    from cbslice_jax.report.comparison import Comparison

__version__ = "0.3.0"

# Each name is imported on first use, so that a program waits only for what it needs.
_NAMES_BY_MODULE = {
    "auditing.measures": "measures",
    "auditor": "audit",
    "core.change": "class_logits ecsa ectp",
    "core.config": "Config Recipe",
    "core.data": "Status",
    "core.discover": "discover",
    "core.explain": "Keywords keywords membership",
    "core.form.em": "em",
    "core.form.loss": "AuxiliaryHead Losses loss",
    "core.form.mixture": "Mixture",
    "core.heads": "Head LinearHead MLPHead",
    "core.kinds": "Kinds",
    "core.metrics": "f1_at_k matched_group_frequency precision_at_k",
    "core.rank": "informativeness",
    "core.refit": "refit_head",
    "core.rules.rules": "Rules",
    "core.select": "top_concepts",
    "core.slicer": "Slicer assign covers",
    "core.slices": "Slices",
    "core.track": "Counts track",
    "distributed": "shard_rows",
    "fixing": "Repair compare repair",
    "models.encoding": "encode",
    "report": "Report load",
    "report.comparison": "Comparison",
}

__all__ = [
    "AuxiliaryHead",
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
