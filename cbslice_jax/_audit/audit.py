"""The host-side call that takes a model's outputs to a report."""

import dataclasses
import os
from pathlib import Path
from typing import Any

import jax
import numpy as np
import optax
from jaxtyping import PRNGKeyArray, PyTree

from cbslice_jax._audit.describing import describe
from cbslice_jax._audit.error_map import map_errors
from cbslice_jax._audit.examples import typical_examples
from cbslice_jax._audit.progress import Progress
from cbslice_jax._core.config import Config, Recipe
from cbslice_jax._core.data import Status
from cbslice_jax._core.discover import discover
from cbslice_jax._core.given import FormAsGiven
from cbslice_jax._core.heads.base import BaseHead, Inputs
from cbslice_jax._core.slices import Slices
from cbslice_jax._inputs.arguments import Checked, check_arguments
from cbslice_jax._inputs.subjects import digests
from cbslice_jax._report.findings import Entry
from cbslice_jax._report.new_rows import Assigner
from cbslice_jax._report.record import Record
from cbslice_jax._report.report import Report
from cbslice_jax._report.storage.saved import Contents


def audit(
    key: PRNGKeyArray,
    head: BaseHead | None = None,
    concept_logits: Any = None,
    concepts: Any = None,
    labels: Any = None,
    *,
    predictions: Any = None,
    probabilities: Any = None,
    threshold: float = 0.5,
    embeddings: Any = None,
    phrases: Any = None,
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
    name: str | None = None,
    progress: bool | None = None,
) -> Report:
    """Checks the input, calls `discover`, and names what it finds.

    Arrays may be NumPy, JAX or PyTorch arrays, or lists. This runs on the host; inside `jit`, use `discover`.

    Args:
      key: a JAX random key.
      head: the model's head. If `None`, a linear stand-in is fitted to `predictions`.
      concept_logits: [rows, concepts], for all validation rows, correct ones included. `None` for a
        classifier without concepts, whose slices have no keywords or causes.
      concepts: annotations of the same shape: 0 or 1, soft values, booleans, yes/no or ±1, with NaN
        for unknown. `None` if there are none.
      labels: class indices, names, or ±1.
      predictions: the model's predicted classes, which must agree with the head.
      probabilities: [rows, classes], where there is no head; or [rows] for the second of two classes.
        They say how sure the model is, and serve as the predictions if none are given.
      threshold: the probability from which the second of two classes is predicted.
      embeddings: [rows, width], any vector for each row. Patterns are then formed in these.
      phrases: a dict from texts to their vectors in the embeddings' space, with which to name slices.
      concept_names, class_names: in the order of the logits and of the head's outputs.
      ids, images, texts: one per row, to show examples. Images are paths or uint8 arrays.
        Plain measures of them, such as sharpness and length, join the metadata. Texts also name slices.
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
      name: what the pages call this model and its data.
      progress: whether to report stages on stderr; by default, only for large inputs.

    Raises:
      ValueError: for bad input, naming the argument, the first bad row and the cure.
    """
    announce = Progress(embeddings if concept_logits is None else concept_logits, progress)
    announce("Checking the input")
    checked = check_arguments(
        head,
        concept_logits,
        concepts,
        labels,
        predictions=predictions,
        probabilities=probabilities,
        threshold=threshold,
        embeddings=embeddings,
        phrases=phrases,
        concept_names=concept_names,
        class_names=class_names,
        ids=ids,
        subjects=subjects,
        metadata=metadata,
        concept_groups=concept_groups,
        assignment=assignment,
        images=images,
        texts=texts,
        image_folder=Path(image_folder),
        training_concepts=training_concepts,
        context=context,
        stand_in_inputs=stand_in_inputs,
        name=name,
    )
    return report_on(key, checked, config, optimizer, announce)


def report_on(
    key: PRNGKeyArray,
    checked: Checked,
    config: Config | Recipe,
    optimizer: optax.GradientTransformation | None,
    announce: Progress,
) -> Report:
    """Calls `discover`, and names what comes back."""
    data, sources, rows = checked.data, checked.sources, checked.data.rows
    announce(f"Finding slices among {data.is_error.sum():,} errors")
    slices = _discover(key, checked, config, optimizer)
    announce("Describing them")
    record = Record(
        assignment=np.asarray(slices.assignment),
        confidence=np.asarray(slices.confidence),
        labels=np.asarray(rows.labels),
        predictions=np.asarray(rows.predictions),
        covered=np.asarray(slices.covered)[:, slices.active],
        facts=data.facts,
        subjects=np.asarray(rows.subjects),
        named_subjects=checked.named_subjects,
        ids=None if sources.ids is None else sources.ids.astype(np.dtypes.StringDType()),
        digests=digests(rows.logits) if data.head.has_concepts else None,
    )
    findings = describe(checked, slices, record, _settings(config))
    exhibits = {
        "examples": typical_examples(data, sources, record),
        "map": map_errors(data, record.assignment),
    }
    own_head = (
        data.head if data.head.has_concepts and data.stand_in is None and data.context is None else None
    )
    model = Assigner(slices.slicer, own_head, data.concept_names, data.classes, data.bounds, data.tests)
    return Report(Contents(findings, exhibits, record, model))


def _discover(
    key: PRNGKeyArray,
    checked: Checked,
    config: Config | Recipe,
    optimizer: optax.GradientTransformation | None,
) -> Slices:
    """`discover`, with NumPy results."""
    data, rows = checked.data, checked.data.rows
    if not data.head.has_concepts and isinstance(config, Config) and not config.warm_start:
        raise ValueError("The published procedure needs concepts: give concept_logits, or use the default.")
    if rows.assignment is not None:
        recipe = config.recipe() if isinstance(config, Config) else config
        # A few capacities, so that programs are reused.
        config, optimizer = recipe._replace(form=FormAsGiven(32 * (len(checked.given) // 32 + 1))), None
    are_independent = np.asarray(rows.subjects).max() + 1 == len(rows.labels)
    slices = discover(
        key,
        data.head,
        rows.logits,
        rows.concepts,
        rows.labels,
        config=config,
        optimizer=optimizer,
        context=data.context,
        predictions=rows.predictions,
        metadata=rows.metadata,
        subjects=None if are_independent else rows.subjects,
        assignment=rows.assignment,
        embeddings=rows.embeddings,
    )
    if int(slices.status) & Status.BAD_HEAD:
        raise ValueError("head returns NaN or infinity on some rows: check its weights and context.")
    slices = jax.device_get(slices)
    if data.head.has_concepts:
        return slices
    # The core's facts begin with the logit that stands in the place of concepts.
    return slices._replace(rules=slices.rules._replace(concept=(slices.rules.concept - 1).clip(-1)))


def _settings(config: Config | Recipe) -> Entry:
    if isinstance(config, Config):
        return dataclasses.asdict(config) | {"auxiliary": list(config.auxiliary)}
    return {name: getattr(step, "__name__", type(step).__name__) for name, step in config._asdict().items()}
