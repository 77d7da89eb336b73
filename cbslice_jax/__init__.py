"""CB-SLICE: find where a concept bottleneck model fails, why, and what would fix it."""

import importlib
from typing import TYPE_CHECKING, Any

from cbslice_jax.core.change import class_logits, ecsa, ectp
from cbslice_jax.core.config import Config
from cbslice_jax.core.discover import discover
from cbslice_jax.core.explain import Keywords, keywords, membership
from cbslice_jax.core.form.em import em
from cbslice_jax.core.form.loss import AuxiliaryHead, Losses, loss
from cbslice_jax.core.form.mixture import Mixture
from cbslice_jax.core.heads import Head, LinearHead, MLPHead
from cbslice_jax.core.metrics import f1_at_k, matched_group_frequency, precision_at_k
from cbslice_jax.core.rank import informativeness
from cbslice_jax.core.rules.rules import Rules
from cbslice_jax.core.screening import Status
from cbslice_jax.core.select import top_concepts
from cbslice_jax.core.slicer import Slicer, assign
from cbslice_jax.core.slices import Slices
from cbslice_jax.distributed import shard_rows

if TYPE_CHECKING:
    from cbslice_jax.auditor import audit
    from cbslice_jax.models.encoding import encode
    from cbslice_jax.report import Report, load

_ON_FIRST_USE = {"Report": "report", "audit": "auditor", "load": "report", "encode": "models.encoding"}

__all__ = [
    "AuxiliaryHead",
    "Config",
    "Head",
    "Keywords",
    "LinearHead",
    "Losses",
    "MLPHead",
    "Mixture",
    "Report",
    "Rules",
    "Slicer",
    "Slices",
    "Status",
    "assign",
    "audit",
    "class_logits",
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
    "membership",
    "precision_at_k",
    "shard_rows",
    "top_concepts",
]


def __getattr__(name: str) -> Any:
    if name not in _ON_FIRST_USE:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_ON_FIRST_USE[name]}"), name)
