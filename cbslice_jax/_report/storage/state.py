"""`Slices` as plain dicts of NumPy arrays, which Orbax restores without a target, on any devices."""

import dataclasses
import typing
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np
from jax.experimental.multihost_utils import process_allgather

from cbslice_jax._core.heads.kinds import Kinds, check_groups
from cbslice_jax._core.slicer import Slicer
from cbslice_jax._core.slices import Slices
from cbslice_jax._report.findings import FORMAT_VERSION


def to_state(slices: Slices | Slicer) -> dict[str, Any]:
    """`discover`'s result, or its slicer alone, to save beside a model's checkpoint.

    In a job of several processes, all must call this: it gathers the per-row results.
    """
    return {"format_version": np.array(FORMAT_VERSION), **_plain(slices)}


def from_state(state: Mapping[str, Any]) -> Any:
    """The `Slices` or `Slicer` that `to_state` was given, with NumPy arrays."""
    if "format_version" not in state or state["format_version"] > FORMAT_VERSION:
        raise ValueError("This state is not from `to_state`, or has a newer format than this release reads.")
    return _rebuilt(Slices if "slicer" in state else Slicer, state)


def _plain(value: Any) -> Any:
    """Orbax refuses empty arrays, so whatever is empty or `None` is left out."""
    if isinstance(value, Kinds):
        value = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, dict) or hasattr(value, "_asdict"):
        fields = value if isinstance(value, dict) else value._asdict()
        parts = {name: _plain(part) for name, part in fields.items() if part is not None}
        return {
            name: part for name, part in parts.items() if (len(part) if isinstance(part, dict) else part.size)
        }
    if isinstance(value, jax.Array) and not value.is_fully_addressable:
        value = process_allgather(value, tiled=True)
    return np.asarray(value)


def _rebuilt(kind: Any, state: Any) -> Any:
    options = typing.get_args(kind)
    if type(None) in options:
        return None if state is None else _rebuilt(options[0], state)
    if kind is Kinds:
        return Kinds(state["off"], state["on"], check_groups(state.get("groups")), bool(state["are_scores"]))
    if typing.get_origin(kind) is dict:
        return dict(state or {})
    if hasattr(kind, "_fields"):
        hints = typing.get_type_hints(kind)
        return kind(**{name: _rebuilt(hint, (state or {}).get(name)) for name, hint in hints.items()})
    return np.zeros(0, np.float32) if state is None else np.asarray(state)
