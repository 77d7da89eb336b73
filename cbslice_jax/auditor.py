"""The host-side call that takes a model's outputs to a report."""

import dataclasses
import os
from pathlib import Path
from typing import Any

import numpy as np
import optax
from jaxtyping import PRNGKeyArray, PyTree

from cbslice_jax.auditing.assigning import Model
from cbslice_jax.auditing.dataset import align, check_dataset, check_index_is_meant, check_training_concepts
from cbslice_jax.auditing.findings import facts_of, gather_findings
from cbslice_jax.auditing.padded import discover_padded
from cbslice_jax.auditing.progress import Progress
from cbslice_jax.core.config import Config
from cbslice_jax.core.heads import BaseHead, Inputs
from cbslice_jax.core.screening import Status
from cbslice_jax.io.saved import Contents, Known, Outcome
from cbslice_jax.report.error_map import map_errors
from cbslice_jax.report.examples import check_sources, typical_examples
from cbslice_jax.report.report import Report

MAX_SLICES = 1000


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
    images: Any = None,
    texts: Any = None,
    image_folder: str | os.PathLike[str] = ".",
    training_concepts: Any = None,
    context: PyTree = None,
    config: Config = Config(),  # noqa: B008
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
      subjects: the patient, video or original that each row belongs to. One subject's rows are not
        independent evidence; nor are copies of a row, or, by default, rows that share an id.
      image_folder: where relative image paths start.
      training_concepts: the training set's annotations, to tell how rare a combination was there.
      context, config, optimizer: as for `discover`.
      stand_in_inputs: what the missing head consumes; by default, whatever fits best.
      progress: whether to report stages on stderr; by default, only for large inputs.

    Raises:
      ValueError: for bad input, naming the argument, the first bad row and the cure.
    """
    announce = Progress(concept_logits, progress)
    announce("Checking the input" + " and fitting a stand-in head" * (head is None))
    given = align(
        head,
        concept_names,
        training_concepts,
        concept_logits=concept_logits,
        concepts=concepts,
        labels=labels,
        predictions=predictions,
        ids=ids,
        subjects=subjects,
        images=images,
        texts=texts,
        context=context,
    )
    data = check_dataset(
        *(given[name] for name in ("head", "concept_logits", "concepts", "labels")),
        **{name: given[name] for name in ("predictions", "concept_names", "context")},
        class_names=class_names,
        subjects=given["ids" if subjects is None else "subjects"],
        stand_in_inputs=stand_in_inputs,
    )
    check_index_is_meant(data, labels, given["labels"])
    sources = check_sources(
        given["ids"], given["texts"], given["images"], Path(image_folder), len(data.labels)
    )
    training_concepts = check_training_concepts(given["training_concepts"], len(data.concept_names))
    errors = int(data.is_error.sum())

    announce(f"Finding slices among {errors:,} errors")
    # Slices beyond the number of errors would stay empty, and still cost memory.
    fillable = max(errors, config.max_slices)
    fitted = dataclasses.replace(config, num_slices=fillable) if config.slice_capacity > fillable else config
    slices = discover_padded(key, data, fitted, optimizer)
    while int(slices.status) & Status.FULL and config.num_slices is None and config.max_slices < MAX_SLICES:
        config = dataclasses.replace(config, max_slices=min(4 * config.max_slices, MAX_SLICES))
        announce(f"Making room for {config.max_slices} slices")
        slices = discover_padded(key, data, config, optimizer)

    announce("Testing causes and rules")
    findings = gather_findings(data, slices, config, training_concepts)
    outcome = Outcome(
        np.asarray(slices.assignment), np.asarray(slices.confidence), data.labels, data.predictions
    )
    exhibits = {
        "examples": typical_examples(data, sources, outcome.assignment, outcome.confidence),
        "map": map_errors(data, outcome.assignment),
    }
    error_ids = None if sources.ids is None else list(map(str, sources.ids[data.is_error]))
    own_head = data.head if data.stand_in is None and data.context is None else None
    model = Model(slices.slicer, own_head, data.concept_names, data.classes, data.bounds)
    return Report(
        Contents(
            findings, exhibits, outcome, error_ids, model, Known(facts_of(data), data.subjects, sources.ids)
        )
    )
