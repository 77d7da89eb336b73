"""`cbslice discover` and `cbslice assign`."""

import argparse
import sys
from pathlib import Path
from typing import Any

import numpy as np

from cbslice_jax._audit.audit import audit
from cbslice_jax._core.config import Config
from cbslice_jax._inputs.arguments import MAX_SLICES
from cbslice_jax._inputs.files.reading import as_grouped, read_rows
from cbslice_jax._inputs.files.vectors import likeliest_classes
from cbslice_jax._inputs.names import match_names
from cbslice_jax._inputs.values import check_column
from cbslice_jax._report.findings import Findings
from cbslice_jax._report.report import load
from cbslice_jax._report.storage.assignments import assignments_csv, replaceable_csv
from cbslice_jax._report.storage.folder import replace_file, replaceable, resolve
from cbslice_jax._report.text import count, printable
from cbslice_jax._report.titles import titles
from cbslice_jax.cli.options import (
    add_column_options,
    add_command,
    add_input_options,
    embeddings_file,
    key_of,
    naming_of,
    read_input,
    tell,
    whole_number,
)

KNOWN_OF_NEW_ROWS = (
    "concept_logits",
    "concepts",
    "labels",
    "embeddings",
    "predictions",
    "concept_names",
    "class_names",
    "metadata",
    "images",
    "texts",
)


def add_commands(commands: Any) -> None:
    discover, assign = add_command(commands, "discover", _discover), add_command(commands, "assign", _assign)
    discover.add_argument("input", type=Path, metavar="INPUT", help="an .npz, CSV, TSV or Parquet file")
    discover.add_argument(
        "--out", type=Path, required=True, metavar="DIR", help="new, empty or an earlier report"
    )
    add_input_options(discover)
    discover.add_argument(
        "--slices", type=whole_number(1, MAX_SLICES), metavar="N", help="default: automatic"
    )
    discover.add_argument(
        "--max-slices",
        type=whole_number(1, MAX_SLICES),
        default=Config.max_slices,
        metavar="N",
        help=f"room for slices; default: {Config.max_slices}",
    )
    discover.add_argument("--paper", action="store_true", help="use the published procedure and settings")

    assign.add_argument("folder", type=Path, metavar="DIR", help="the output of discover")
    assign.add_argument(
        "input", type=Path, metavar="INPUT", help="new rows; annotations and labels are optional"
    )
    assign.add_argument("--out", type=Path, required=True, metavar="FILE.csv", help="gets one line per row")
    add_column_options(assign)


def _discover(options: argparse.Namespace) -> None:
    """Find, explain and test the error slices in a model's validation outputs."""
    replaceable(options.out)
    arguments = read_input(options.input, options)
    changes = {"max_slices": options.max_slices} | ({"num_slices": options.slices} if options.slices else {})
    config = Config.paper(**changes) if options.paper else Config(**changes)
    report = audit(key_of(options.seed), config=config, **arguments)
    report.save(options.out)
    print(report)
    print(f"\nFull report: {printable(str(options.out / 'report.html'))}", file=sys.stderr)


def _assign(options: argparse.Namespace) -> None:
    """Put new rows into the slices of an earlier run."""
    if resolve(options.folder) in resolve(options.out).parents:
        raise ValueError(f"{options.out} is inside the saved report: write it somewhere else.")
    replaceable_csv(options.out)
    report = load(options.folder)
    findings = report.to_dict()
    arrays = _read_new_rows(options, findings)
    known = {key: arrays.get(key) for key in KNOWN_OF_NEW_ROWS}
    assignment, confidence = report.assign(**known, image_folder=options.input.parent)
    rows = len(assignment)
    ids = check_column(arrays["ids"], "ids", rows).tolist() if "ids" in arrays else None
    replace_file(replaceable_csv(options.out), assignments_csv(np.arange(rows), assignment, confidence, ids))
    slices = findings["slices"]
    unassigned, *sizes = np.bincount(assignment + 1, minlength=len(slices) + 1).tolist()
    for found, title, size in zip(slices, titles(slices), sizes, strict=True):
        if size:
            print(f"Slice {found['rank']}: {count(size, 'row')} ({printable(title)})")
    print(f"No slice: {count(unassigned, 'row')}")


def _read_new_rows(options: argparse.Namespace, findings: Findings) -> dict[str, Any]:
    """The input's arrays, with the model's outputs in the form that the audit had."""
    names, embeddings_path = findings["concept_names"], embeddings_file(options)
    needs = ["outputs"] if names else []
    if findings["embedding_width"] and embeddings_path is None:
        needs.append("embeddings")
    arrays = read_rows(options.input, naming_of(options), needs, tell, embeddings_path)
    if "probabilities" in arrays and "predictions" not in arrays:
        arrays["predictions"] = likeliest_classes(arrays, findings["class_names"], findings["threshold"])
    if not names:
        return arrays
    if arrays["outputs"] == ("concept_probs" if findings["head_inputs"] == "scores" else "concept_scores"):
        raise ValueError(
            f"{options.input} holds {arrays['outputs']}, unlike the audit's input: give the same kind."
        )
    if groups := findings["concept_groups"]:
        places = match_names(arrays.get("concept_names") or names, names)
        arrays["concept_logits"] = as_grouped(
            arrays, [place is not None and groups[place] >= 0 for place in places]
        )
    return arrays
