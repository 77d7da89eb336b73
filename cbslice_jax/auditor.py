"""The host-side call that takes a model's outputs to a report."""

import dataclasses
import inspect
import os
from pathlib import Path
from typing import Any

import numpy as np
import optax
from jaxtyping import Int, PRNGKeyArray, PyTree

from cbslice_jax.auditing.assigning import Assigner
from cbslice_jax.auditing.dataset import (
    Dataset,
    align,
    check_dataset,
    check_index_is_meant,
    check_training_concepts,
)
from cbslice_jax.auditing.findings import Findings, gather_findings
from cbslice_jax.auditing.measures import measure
from cbslice_jax.auditing.metadata import check_metadata, choose_tests, run_tests
from cbslice_jax.auditing.outcome import Known, Outcome
from cbslice_jax.auditing.padded import discover_padded
from cbslice_jax.auditing.progress import Progress
from cbslice_jax.auditing.sources import Sources, check_sources
from cbslice_jax.auditing.subjects import digests, named_subjects
from cbslice_jax.auditing.values import check_column
from cbslice_jax.core.config import Config, Recipe, as_recipe
from cbslice_jax.core.data import Status
from cbslice_jax.core.explain import ExplainByRepair
from cbslice_jax.core.heads import BaseHead, Inputs
from cbslice_jax.core.slices import Slices
from cbslice_jax.io.saved import Contents
from cbslice_jax.report.error_map import map_errors
from cbslice_jax.report.examples import typical_examples
from cbslice_jax.report.report import Report

MAX_SLICES = 1000
PER_ROW = (
    "concept_logits",
    "concepts",
    "labels",
    "predictions",
    "ids",
    "subjects",
    "assignment",
    "images",
    "texts",
    "context",
)


def audit(
    key: PRNGKeyArray,
    head: BaseHead | None,
    concept_logits: Any,
    concepts: Any,
    labels: Any,
    *,
    predictions: Any = None,
    concept_names: Any = None,
    class_names: Any = None,
    ids: Any = None,
    subjects: Any = None,
    metadata: Any = None,
    concept_groups: Any = None,
    assignment: Any = None,
    images: Any = None,
    texts: Any = None,
    image_folder: str | os.PathLike[str] = ".",
    training_concepts: Any = None,
    context: PyTree = None,
    config: Config | Recipe = Config(),  # noqa: B008
    optimizer: optax.GradientTransformation | None = None,
    stand_in_inputs: Inputs | None = None,
    progress: bool | None = None,
) -> Report:
    """Checks the values, discovers the slices, finds each one's cause, and tests whether it is real.

    Arrays may be NumPy, JAX or PyTorch arrays, or lists. This runs on the host; inside `jit`, use `discover`.

    Args:
      key: a JAX random key.
      head: the model's head. If `None`, a linear stand-in is fitted to `predictions`.
      concept_logits: [rows, concepts], for all validation rows, correct ones included.
      concepts: annotations of the same shape: 0 or 1, soft values, booleans, yes/no or ±1, with NaN
        for unknown. `None` if there are none.
      labels: class indices, names, or ±1.
      predictions: the model's predicted classes, which must agree with the head.
      concept_names, class_names: in the order of the logits and of the head's outputs.
      ids, images, texts: one per row, to show examples. Images are paths or uint8 arrays.
        Plain measures of them, such as sharpness and length, join the metadata.
      subjects: the patient, video or original that each row belongs to. One subject's rows are not
        independent evidence; nor are copies of a row, or, by default, rows that share an id.
      metadata: a dict of columns, or a DataFrame, of categories, numbers, dates, times or durations that
        rules may use. Text and categorical columns are categories.
      concept_groups: as for a head, where there is none to carry them.
      assignment: a slice number for each row, or −1, from `discover` or any other clustering. These slices
        are then explained, tested and ranked; each has its number as `given`.
      image_folder: where relative image paths start.
      training_concepts: the training set's annotations, to tell how rare a combination was there.
      context, config, optimizer: as for `discover`.
      stand_in_inputs: what the missing head consumes; by default, whatever fits best. Give
        "scores" for outputs on any scale.
      progress: whether to report stages on stderr; by default, only for large inputs.

    Raises:
      ValueError: for bad input, naming the argument, the first bad row and the cure.
    """
    return audit_data(**locals())[0]


def audit_data(*arguments: Any, **keywords: Any) -> tuple[Report, Dataset]:
    """`audit`, which also returns the checked rows."""
    (bound := inspect.signature(audit).bind(*arguments, **keywords)).apply_defaults()
    given, announce = (
        bound.arguments,
        Progress(bound.arguments["concept_logits"], bound.arguments["progress"]),
    )
    announce("Checking the input" + " and fitting a stand-in head" * (given["head"] is None))
    data, sources, given = _check(given)
    numbers, slice_of = _check_assignment(given["assignment"], data)

    announce(f"Finding slices among {data.is_error.sum():,} errors")
    slices, config = _discover(given["key"], data, given["config"], given["optimizer"], slice_of)

    announce("Testing causes")
    findings: Findings = gather_findings(data, slices, given["training_concepts"])
    findings["settings"], ranks = _settings(config), np.asarray(slices.assignment)
    is_by_blame = isinstance(as_recipe(config).explain, ExplainByRepair)
    for described in findings["slices"]:
        if is_by_blame:
            # The report's test of the cause is finer than the blame that ordered the keywords.
            first = [culprit["concept"] for culprit in described["culprits"][:1]]
            described["keywords"].sort(key=lambda keyword, first=first: keyword["concept"] not in first)
        if slice_of is not None:
            described["given"] = int(numbers[slice_of[(ranks == described["rank"]).argmax()]])

    outcome = Outcome(ranks, np.asarray(slices.confidence), data.labels, data.predictions)
    exhibits = {"examples": typical_examples(data, sources, slices), "map": map_errors(data, ranks)}
    ids = None if sources.ids is None else sources.ids.astype(np.dtypes.StringDType())
    own_head = data.head if data.stand_in is None and data.context is None else None
    model = Assigner(slices.slicer, own_head, data.concept_names, data.classes, data.bounds, data.tests)
    error_ids = None if ids is None else ids[data.is_error].tolist()
    named = named_subjects(given["ids" if given["subjects"] is None else "subjects"], len(ranks))
    known = Known(
        data.facts,
        data.subjects,
        ids,
        named,
        digests(data.logits),
        np.asarray(slices.covered)[:, slices.active],
    )
    return Report(Contents(findings, exhibits, outcome, error_ids, model, known)), data


def _check(arguments: dict[str, Any]) -> tuple[Dataset, Sources, dict[str, Any]]:
    """The rows, what shows them to a person, and `audit`'s arguments in the order of the logits."""
    per_row = {name: arguments[name] for name in PER_ROW}
    given = arguments | align(
        *(arguments[name] for name in ("head", "concept_names", "training_concepts")), **per_row
    )
    data = check_dataset(
        *(given[name] for name in ("head", "concept_logits", "concepts", "labels")),
        **{
            name: given[name]
            for name in (
                "predictions",
                "concept_names",
                "class_names",
                "context",
                "stand_in_inputs",
                "concept_groups",
            )
        },
        subjects=given["ids" if given["subjects"] is None else "subjects"],
    )
    check_index_is_meant(data, arguments["labels"], given["labels"])
    rows, width = data.logits.shape
    sources = check_sources(given["ids"], given["texts"], given["images"], Path(given["image_folder"]), rows)
    own = check_metadata(given["metadata"], given["concept_logits"], rows)
    columns = own | {name: column for name, column in measure(sources).items() if name not in own}
    if tests := choose_tests(columns):
        data = data._replace(tests=tests, facts=np.hstack([data.facts, run_tests(tests, columns, rows)]))
    training_concepts = check_training_concepts(given["training_concepts"], width)
    return data, sources, given | {"training_concepts": training_concepts}


def _check_assignment(assignment: Any, data: Dataset) -> tuple[np.ndarray, Int[np.ndarray, " n"] | None]:
    """The numbers of the slices that hold errors, and each error's place among them."""
    if assignment is None:
        return np.empty(0), None
    column = check_column(assignment, "assignment", len(data.labels))
    if column.dtype.kind not in "iuf" or ((column % 1 != 0) | (column < -1)).any():
        raise ValueError("assignment must hold a slice number from 0 for each row, or −1 for none.")
    is_member = data.is_error & (column >= 0)
    if len(numbers := np.unique(column[is_member])) > MAX_SLICES:
        raise ValueError(f"assignment has {len(numbers):,} slices, and the limit is {MAX_SLICES:,}.")
    return numbers, np.where(is_member, np.searchsorted(numbers, column), -1).astype(np.int32)


def _discover(
    key: PRNGKeyArray,
    data: Dataset,
    config: Config | Recipe,
    optimizer: optax.GradientTransformation | None,
    given: Int[np.ndarray, " n"] | None,
) -> tuple[Slices, Config | Recipe]:
    """The slices, and the settings with as much room as they needed."""
    fitted = config
    # Slices beyond the number of errors would stay empty, and still cost memory.
    if isinstance(config, Config) and config.slice_capacity > (
        most := max(int(data.is_error.sum()), config.max_slices)
    ):
        fitted = dataclasses.replace(config, num_slices=most)
    slices = discover_padded(key, data, as_recipe(fitted, optimizer), given)
    if int(slices.status) & Status.FULL and isinstance(config, Config) and config.max_slices < MAX_SLICES:
        return _discover(key, data, _roomier(config), optimizer, given)
    return slices, config


def _roomier(config: Config) -> Config:
    return dataclasses.replace(config, max_slices=min(4 * config.max_slices, MAX_SLICES))


def _settings(config: Config | Recipe) -> Findings:
    if isinstance(config, Config):
        return dataclasses.asdict(config) | {"auxiliary": list(config.auxiliary)}
    return {name: getattr(step, "__name__", type(step).__name__) for name, step in config._asdict().items()}
