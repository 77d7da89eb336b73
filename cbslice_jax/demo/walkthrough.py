"""`cbslice demo`: trains a CBM on data with rare groups, and checks whether the audit finds them."""

import sys
from pathlib import Path

import jax
import numpy as np
import optax
from flax import nnx
from jaxtyping import Int

import cbslice_jax as cb
from cbslice_jax.demo.mnist_sum import MnistSum, packaged_splits
from cbslice_jax.io.text import printable
from cbslice_jax.models import CBM, SmallCNN, train

_SGD = optax.sgd(0.01, momentum=0.9)  # The paper's optimiser.

_INTRODUCTION = """\
MNIST-Sum: a model reads two handwritten digits from 0 to 3 and gives their sum, by way of nine
concepts: the left digit, the right digit, and whether the image is red. Three groups are rare in
its training data: the pair (2, 2), a (1, 1) that is not red, and a (0, 3) that is.
The audit is not told about them. Digits: MNIST, by LeCun, Cortes and Burges (CC BY-SA 3.0).
"""


def run(out: Path, seed: int) -> None:
    """Trains the model, audits it, saves the report in `out`, and prints what was found."""
    print(_INTRODUCTION, flush=True)
    training, validation = packaged_splits(np.random.default_rng(seed))
    model_key, train_key, audit_key = jax.random.split(jax.random.key(seed), 3)

    rngs = nnx.Rngs(model_key)
    backbone = SmallCNN(training.images.shape[1:], rngs=rngs)
    model = CBM(backbone, len(training.concept_names), len(training.class_names), inputs="hard", rngs=rngs)
    train(
        train_key,
        model,
        training.images,
        training.concepts,
        training.labels,
        scheme="sequential",
        optimizer=_SGD,
    )

    report = cb.audit(
        audit_key,
        model.head,
        cb.encode(model.encoder, validation.images),
        validation.concepts,
        validation.labels,
        concept_names=validation.concept_names,
        class_names=validation.class_names,
        images=validation.images,
        training_concepts=training.concepts,
        progress=True,
    )
    report.save(out)

    rules = [found["rule"] for found in report.to_dict()["slices"]]
    print(report, compare(validation, report.predictions, report.assignment, rules), sep="\n\n", flush=True)
    print(f"\nFull report, with example images: {printable(str(out / 'report.html'))}", file=sys.stderr)


def compare(
    data: MnistSum,
    predictions: Int[np.ndarray, " rows"],
    assignment: Int[np.ndarray, " rows"],
    rules: list[str],
) -> str:
    """A table of the planted groups, each beside the slice that holds most of its errors."""
    row = "{:<14} {:<10} {:<6} {:<15} {}".format
    lines = [row("Planted group", "Errors", "Slice", "Share of slice", "Rule found")]
    for group, name in enumerate(data.group_names):
        members = data.groups == group
        errors = f"{(predictions != data.labels)[members].sum()} of {members.sum()}"
        hits = np.bincount(assignment[members & (assignment >= 0)])
        if hits.size:
            rank = hits.argmax()
            lines.append(
                row(name, errors, rank, f"{hits[rank]} of {(assignment == rank).sum()}", rules[rank])
            )
        else:
            lines.append(row(name, errors, "none", "", "").rstrip())
    return "\n".join(lines)
