"""The output folder: what it holds, and how it is read back."""

import io
import json
import typing
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int

from cbslice_jax.auditing.assigning import Model
from cbslice_jax.auditing.classes import Classes
from cbslice_jax.auditing.findings import FORMAT_VERSION, Findings
from cbslice_jax.auditing.forward import linear_parameters
from cbslice_jax.core.heads import LinearHead
from cbslice_jax.core.slicer import Slicer
from cbslice_jax.io import format_1
from cbslice_jax.io.assignments import assignments_csv
from cbslice_jax.io.folder import write_folder


class Outcome(NamedTuple):
    """What became of each row."""

    assignment: Int[np.ndarray, " rows"]
    confidence: Float[np.ndarray, " rows"]
    labels: Int[np.ndarray, " rows"]
    predictions: Int[np.ndarray, " rows"]


class Known(NamedTuple):
    """What is known of each row besides its label. `facts` are what rules read; see `as_facts`."""

    facts: Int[np.ndarray, "rows facts"]
    subjects: Int[np.ndarray, " rows"]
    ids: np.ndarray | None


class Contents(NamedTuple):
    """All that a report consists of. `exhibits` are the page's examples and map.

    A report of format 1 has no `known`.
    """

    findings: Findings
    exhibits: Findings
    outcome: Outcome
    error_ids: list[str] | None
    model: Model
    known: Known | None = None


def write_report(folder: Path, contents: Contents, page: str) -> None:
    findings, exhibits, outcome, error_ids, model, _ = contents
    errors = np.flatnonzero(outcome.labels != outcome.predictions)
    arrays = _by_name(model.slicer, "slicer") | _by_name(outcome, "outcome")
    if isinstance(model.head, LinearHead):
        arrays["head-weight"], arrays["head-bias"] = map(np.array, linear_parameters(model.head))
    metadata = {
        "exhibits": exhibits,
        "error_ids": error_ids,
        "classes_are_indexed": model.classes.indexed,
        "bounds": list(model.bounds),
    }
    texts = {
        "report.html": page,
        "slices.json": json.dumps(findings, indent=1, allow_nan=False) + "\n",
        "assignments.csv": assignments_csv(
            errors, outcome.assignment[errors], outcome.confidence[errors], error_ids
        ),
        "model/metadata.json": json.dumps(metadata),
    }
    np.savez(archive := io.BytesIO(), allow_pickle=False, **arrays)
    files = {name: text.encode() for name, text in texts.items()}
    write_folder(folder, files | {"model/arrays.npz": archive.getvalue()})


def read_report(folder: Path) -> Contents:
    if not (folder / "slices.json").is_file() or not (folder / "model").is_dir():
        raise ValueError(
            f"{folder} is not a saved report: it needs slices.json and model/, as save writes them."
        )
    try:
        findings = json.loads((folder / "slices.json").read_text(encoding="utf-8-sig"))
        if (version := findings["format_version"]) in (1, FORMAT_VERSION):
            return _read_contents(folder / "model", findings)
    except Exception as error:  # Archives, Orbax and TensorStore raise many types on damaged files.
        reason = f"{type(error).__name__}: {str(error)[:200]}"
        raise ValueError(f"{folder} is damaged, so run the audit again ({reason}).") from error
    raise ValueError(
        f"{folder} has format_version {version}, and this release reads up to version {FORMAT_VERSION}. "
        "Upgrade cbslice-jax to read a newer format."
    )


def _read_contents(folder: Path, findings: Findings) -> Contents:
    if findings["format_version"] == 1:
        findings, metadata, arrays = format_1.read(folder, findings)
    else:
        metadata = json.loads((folder / "metadata.json").read_text(encoding="utf-8"))
        with np.load(folder / "arrays.npz") as archive:
            arrays = dict(archive)
    head = None
    if "head-weight" in arrays:
        head = LinearHead(arrays["head-weight"], arrays["head-bias"], inputs=findings["head_inputs"])
    classes = Classes(findings["class_names"], metadata["classes_are_indexed"])
    slicer, outcome = _from_names(Slicer, arrays, "slicer"), _from_names(Outcome, arrays, "outcome")
    model = Model(slicer, head, findings["concept_names"], classes, tuple(metadata["bounds"]))
    return Contents(findings, metadata["exhibits"], outcome, metadata["error_ids"], model)


def _by_name(tree: Any, name: str) -> dict[str, np.ndarray]:
    """The leaves of nested NamedTuples, as NumPy arrays: those load on any number of devices."""
    if not hasattr(tree, "_fields"):
        return {name: np.asarray(tree)}
    return {
        key: leaf
        for field, part in tree._asdict().items()
        for key, leaf in _by_name(part, f"{name}-{field}").items()
    }


def _from_names(kind: Any, arrays: dict[str, np.ndarray], name: str) -> Any:
    if not hasattr(kind, "_fields"):
        return arrays[name]
    return kind(
        *(_from_names(part, arrays, f"{name}-{field}") for field, part in typing.get_type_hints(kind).items())
    )
