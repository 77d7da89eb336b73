"""The output folder: what it holds, and how it is read back."""

import dataclasses
import io
import json
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from cbslice_jax.auditing.assigning import Assigner
from cbslice_jax.auditing.classes import Classes
from cbslice_jax.auditing.findings import FORMAT_VERSION, Findings
from cbslice_jax.auditing.outcome import Known, Outcome
from cbslice_jax.core.heads import LinearHead, MLPHead
from cbslice_jax.core.kinds import check_groups
from cbslice_jax.core.patterns.behaviour import Behaviour
from cbslice_jax.core.slicer import Slicer
from cbslice_jax.io import format_1, format_2, keys
from cbslice_jax.io.assignments import assignments_csv
from cbslice_jax.io.folder import write_folder


class Contents(NamedTuple):
    """All that a report consists of. `exhibits` are the page's examples and map.

    A report of format 1 has no `known`.
    """

    findings: Findings
    exhibits: Findings
    outcome: Outcome
    error_ids: list[str] | None
    model: Assigner
    known: Known | None


def write_report(folder: Path, contents: Contents, pages: dict[str, str]) -> None:
    findings, exhibits, outcome, error_ids, model, known = contents
    errors = np.flatnonzero(outcome.is_error)
    arrays = keys.to_arrays(outcome, keys.OUTCOME)
    slicer: Any = model.slicer
    if isinstance(slicer, Slicer):
        arrays |= keys.to_arrays(slicer, keys.SLICER | keys.DEFINITIONS) | keys.to_arrays(
            slicer.behaviour, keys.BEHAVIOUR
        )
    else:
        arrays |= slicer.arrays
    if isinstance(model.head, LinearHead | MLPHead):
        arrays |= keys.to_arrays(model.head, keys.HEAD)
    if known is not None:
        bits = np.stack([np.packbits(known.facts == value, axis=1) for value in (0, 1)])
        arrays |= {"row-facts": bits, "row-subjects": known.subjects.astype(np.int32)}
        arrays["row-named_subjects"] = known.named_subjects.astype(np.int32)
        if known.digests is not None:
            arrays["row-digests"] = known.digests
        if known.regions is not None:
            arrays["row-regions"] = np.packbits(known.regions, axis=1)
    metadata = {
        "exhibits": exhibits,
        "error_ids": error_ids,
        "ids": None if known is None or known.ids is None else known.ids.tolist(),
        "classes_are_indexed": model.classes.indexed,
        "bounds": list(model.bounds),
    }
    texts = pages | {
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
        if (version := findings["format_version"]) in range(1, FORMAT_VERSION + 1):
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
    if findings["format_version"] == 2:
        findings = format_2.upgrade(findings) | {"format_version": FORMAT_VERSION}
    slicer, head, known = _read_slicer(arrays, findings), None, None
    layers: dict[str, Any] = {field: arrays[key] for key, field in keys.HEAD.items() if key in arrays}
    if layers:
        kind: Any = MLPHead if "hidden_weight" in layers else LinearHead
        layers = {field.name: None for field in dataclasses.fields(kind)} | layers
        head = kind(
            **layers | {"inputs": findings["head_inputs"], "concept_groups": findings["concept_groups"]}
        )
    names, tests = findings["concept_names"], findings["metadata_tests"]
    if "row-facts" in arrays:
        fails, holds = np.unpackbits(arrays["row-facts"], axis=2, count=len(names) + len(tests)).view(np.int8)
        ids = metadata["ids"] and np.array(metadata["ids"], np.dtypes.StringDType())
        subjects = arrays["row-subjects"]
        named = arrays.get("row-named_subjects", subjects)
        regions = arrays.get("row-regions")
        if regions is not None:
            regions = np.unpackbits(regions, axis=1, count=len(findings["slices"])).view(bool)
        known = Known(2 * holds + fails - 1, subjects, ids, named, arrays.get("row-digests"), regions)
    classes = Classes(findings["class_names"], metadata["classes_are_indexed"])
    model = Assigner(slicer, head, names, classes, tuple(metadata["bounds"]), tests)
    outcome = keys.from_arrays(Outcome, keys.OUTCOME, arrays)
    return Contents(findings, metadata["exhibits"], outcome, metadata["error_ids"], model, known)


def _read_slicer(arrays: dict[str, np.ndarray], findings: Findings) -> Any:
    """The slicer, of whichever release fitted it. An older one is saved again with its own arrays."""
    own = {key: array for key, array in arrays.items() if not key.startswith(("outcome-", "row-", "head-"))}
    if "slicer-reach" in arrays:
        return format_1.FirstSlicer(own, format_2.rules_of(findings, len(arrays["slicer-reach"])))
    if "region-edge" in arrays:
        behaviour = keys.from_arrays(Behaviour, keys.BEHAVIOUR, arrays) if "view-origin" in arrays else None
        slicer = keys.from_arrays(Slicer, keys.SLICER | keys.DEFINITIONS, arrays, behaviour=behaviour)
    else:
        rules = format_2.rules_of(findings, len(arrays["slice-reach"]))
        slicer = keys.from_arrays(format_2.SecondSlicer, keys.SLICER, arrays, rules=rules, arrays=own)
    groups, are_scores = check_groups(findings["concept_groups"]), findings["head_inputs"] == "scores"
    return slicer._replace(kinds=dataclasses.replace(slicer.kinds, groups=groups, are_scores=are_scores))
