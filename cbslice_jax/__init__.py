"""CB-SLICE: find where a concept bottleneck model fails, why, and what would fix it."""

import importlib
from typing import TYPE_CHECKING, Any

from cbslice_jax.core.heads import Head, LinearHead, MLPHead
from cbslice_jax.core.interventions import class_logits, ecsa, ectp
from cbslice_jax.core.mixture import Mixture

if TYPE_CHECKING:
    from cbslice_jax.models.encoding import encode
    from cbslice_jax.report import Report, audit, load

_ON_FIRST_USE = {"Report": "report", "audit": "report", "load": "report", "encode": "models.encoding"}

__all__ = [
    "Head",
    "LinearHead",
    "MLPHead",
    "Mixture",
    "Report",
    "audit",
    "class_logits",
    "ecsa",
    "ectp",
    "encode",
    "load",
]


def __getattr__(name: str) -> Any:
    if name not in _ON_FIRST_USE:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_ON_FIRST_USE[name]}"), name)
