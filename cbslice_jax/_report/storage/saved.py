"""The output folder: what it holds, and how it is read back."""

import dataclasses
import io
import json
from pathlib import Path
from typing import Any, NamedTuple, cast

import numpy as np

from cbslice_jax._core.heads.dense import LinearHead, MLPHead
from cbslice_jax._core.heads.kinds import check_groups
from cbslice_jax._core.patterns.behaviour import Behaviour
from cbslice_jax._core.patterns.projection import Projection
from cbslice_jax._core.slicer import Slicer
from cbslice_jax._inputs.classes import Classes
from cbslice_jax._report.findings import FORMAT_VERSION, Entry, Findings
from cbslice_jax._report.new_rows import Assigner
from cbslice_jax._report.record import Record
from cbslice_jax._report.storage import format_1, format_2, keys
from cbslice_jax._report.storage.assignments import rows_csv
from cbslice_jax._report.storage.folder import write_folder


class Contents(NamedTuple):
    """All that a report consists of. `exhibits` are the page's examples and map."""

    findings: Findings
    exhibits: Entry
    record: Record
    model: Assigner


def write_report(folder: Path, contents: Contents, pages: dict[str, str]) -> None:
    findings, exhibits, record, model = contents
    arrays = keys.to_arrays(record, keys.RECORD) | _slicer_arrays(model.slicer)
    arrays["row-covered"] = np.packbits(record.covered, axis=1)
    if record.facts is not None:
        arrays["row-facts"] = np.stack([np.packbits(record.facts == value, axis=1) for value in (0, 1)])
    if isinstance(model.head, LinearHead | MLPHead):
        arrays |= keys.to_arrays(model.head, keys.HEAD)
    metadata = {
        "exhibits": exhibits,
        "ids": None if record.ids is None else record.ids.tolist(),
        "classes_are_indexed": model.classes.indexed,
        "bounds": list(model.bounds),
    }
    texts = pages | {
        "slices.json": json.dumps(findings, indent=1, allow_nan=False) + "\n",
        "assignments.csv": rows_csv(record, np.flatnonzero(record.is_error)),
        "model/metadata.json": json.dumps(metadata),
    }
    np.savez(archive := io.BytesIO(), allow_pickle=False, **arrays)
    files = {name: text.encode() for name, text in texts.items()}
    write_folder(folder, files | {"model/arrays.npz": archive.getvalue()})


def _slicer_arrays(slicer: Any) -> dict[str, np.ndarray]:
    """A slicer of an earlier format is saved again with its own arrays."""
    if not isinstance(slicer, Slicer):
        return slicer.arrays
    parts = (
        (slicer, keys.SLICER | keys.DEFINITIONS),
        (slicer.behaviour, keys.BEHAVIOUR),
        (slicer.projection, keys.PROJECTION),
    )
    return {key: array for part, table in parts for key, array in keys.to_arrays(part, table).items()}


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


def _read_contents(folder: Path, saved: Entry) -> Contents:
    if saved["format_version"] == 1:
        saved, metadata, arrays = format_1.read(folder, saved)
    else:
        metadata = json.loads((folder / "metadata.json").read_text(encoding="utf-8"))
        with np.load(folder / "arrays.npz") as archive:
            arrays = dict(archive)
    if saved["format_version"] == 2:
        saved, metadata, arrays = format_2.upgrade(saved, metadata, arrays)
    findings = cast(Findings, saved)
    model = Assigner(
        slicer=_read_slicer(arrays, findings),
        head=_read_head(arrays, findings),
        concept_names=findings["concept_names"],
        classes=Classes(findings["class_names"], metadata["classes_are_indexed"]),
        bounds=tuple(metadata["bounds"]),
        tests=findings["metadata_tests"],
    )
    return Contents(findings, metadata["exhibits"], _read_record(arrays, findings, metadata["ids"]), model)


def _read_record(arrays: dict[str, np.ndarray], findings: Findings, ids: list[str] | None) -> Record:
    facts, count = None, len(findings["concept_names"]) + len(findings["metadata_tests"])
    if "row-facts" in arrays:
        facts = keys.unpack_facts(arrays["row-facts"], count)
    plain: dict[str, Any] = {field: arrays.get(key) for key, field in keys.RECORD.items()}
    return Record(
        covered=np.unpackbits(arrays["row-covered"], axis=1, count=len(findings["slices"])).view(bool),
        facts=facts,
        ids=None if ids is None else np.array(ids, np.dtypes.StringDType()),
        **plain,
    )


def _read_head(arrays: dict[str, np.ndarray], findings: Findings) -> LinearHead | MLPHead | None:
    layers: dict[str, Any] = {field: arrays[key] for key, field in keys.HEAD.items() if key in arrays}
    if not layers:
        return None
    kind: Any = MLPHead if "hidden_weight" in layers else LinearHead
    layers = {field.name: None for field in dataclasses.fields(kind)} | layers
    return kind(**layers | {"inputs": findings["head_inputs"], "concept_groups": findings["concept_groups"]})


def _read_slicer(arrays: dict[str, np.ndarray], findings: Findings) -> Any:
    """The slicer, of whichever release fitted it."""
    own = {key: array for key, array in arrays.items() if not key.startswith(("outcome-", "row-", "head-"))}
    if "slicer-reach" in arrays:
        return format_1.FirstSlicer(own, format_2.rules_of(findings, len(arrays["slicer-reach"])))
    if "region-edge" in arrays:
        behaviour = keys.from_arrays(Behaviour, keys.BEHAVIOUR, arrays) if "view-origin" in arrays else None
        slicer = keys.from_arrays(Slicer, keys.SLICER | keys.DEFINITIONS, arrays, behaviour=behaviour)
        if "projection-centre" in arrays:
            slicer = slicer._replace(projection=keys.from_arrays(Projection, keys.PROJECTION, arrays))
    else:
        rules = format_2.rules_of(findings, len(arrays["slice-reach"]))
        slicer = keys.from_arrays(format_2.SecondSlicer, keys.SLICER, arrays, rules=rules, arrays=own)
    groups, are_scores = check_groups(findings["concept_groups"]), findings["head_inputs"] == "scores"
    return slicer._replace(kinds=dataclasses.replace(slicer.kinds, groups=groups, are_scores=are_scores))
