"""`cbslice demo`: trains a CBM, finds the failures planted in its data, fixes some, and verifies the fix."""

import sys
from pathlib import Path

import jax
import numpy as np
import optax
from flax import nnx

import cbslice_jax as cb
from cbslice_jax._core.heads.base import BaseHead
from cbslice_jax._report import advice, wording
from cbslice_jax._report.storage.saved import write_report
from cbslice_jax._report.terminal import wrap
from cbslice_jax._report.text import printable
from cbslice_jax._report.titles import titles
from cbslice_jax.demo.mnist_sum import MnistSum, packaged_splits
from cbslice_jax.models import CBM, SmallCNN, train

_SGD = optax.sgd(0.01, momentum=0.9)  # The paper's optimiser.

_TRAIN = """\
1. TRAIN. A model reads two handwritten digits from 0 to 3 and gives their sum, by way of nine
concepts: each digit, and whether the image is red. Three groups are rare in its training data, and
some later images are blurred, which no concept describes. The audit is told none of this.
Digits: MNIST, by LeCun, Cortes and Burges (CC BY-SA 3.0).
"""
_FIX = """\
3. FIX. The head is refitted on the training rows, with those of confirmed rules weighted up.
That cannot cure the blur, which needs the encoder to be trained on blurred images.

4. VERIFY, on the audited rows, which the refit did not see.
"""


def run(out: Path, seed: int) -> None:
    """Tells the story, and saves the report in `out`, with the comparison beside its page."""
    print(_TRAIN, flush=True)
    training, validation = packaged_splits(np.random.default_rng(seed))
    model_key, train_key, audit_key = jax.random.split(jax.random.key(seed), 3)
    rngs = nnx.Rngs(model_key)
    backbone = SmallCNN(training.images.shape[1:], rngs=rngs)
    model = CBM(backbone, len(training.concept_names), len(training.class_names), inputs="hard", rngs=rngs)
    train(train_key, model, *training[:3], scheme="sequential", optimizer=_SGD)

    def audit(head: BaseHead, rows: MnistSum, name: str) -> cb.Report:
        return cb.audit(
            audit_key,
            head,
            cb.encode(model.encoder, rows.images, progress=False),
            rows.concepts,
            rows.labels,
            concept_names=rows.concept_names,
            class_names=rows.class_names,
            images=rows.images,
            training_concepts=training.concepts,
            name=name,
        )

    report = audit(model.head, validation, "a small CNN that adds two MNIST digits")
    print(
        wrap("", f"2. FIND. {wording.overview(report.to_dict())}"),
        planted_groups(validation, report),
        sep="\n\n",
        end="\n\n",
    )

    print(_FIX, flush=True)
    weights = report.training_weights(
        training.concepts, training.labels, metadata=cb.measures(images=training.images)
    )
    head = cb.refit_head(
        model.head, cb.encode(model.encoder, training.images, progress=False), training.labels, weights
    )
    comparison = cb.compare(report, audit(head, validation, "the same, with its head refitted"))
    write_report(
        out,
        report._contents,
        {"report.html": report.to_html(), "comparison.html": comparison.to_html("report.html")},
    )
    print(comparison, flush=True)
    pages = (printable(str(out / name)) for name in ("report.html", "comparison.html"))
    print("\nFull report, with example images: {}\nFull comparison: {}".format(*pages), file=sys.stderr)


def planted_groups(data: MnistSum, report: cb.Report) -> str:
    """A table of the planted groups, each beside the slice that holds most of its errors."""
    row, slices = "{:<13} {:<10} {:<6} {:<9} {:<17} {}".format, report.to_dict()["slices"]
    lines = [row("Planted", "Errors", "Slice", "Holds", "Cause", "Described as")]
    for group, name in enumerate(data.group_names):
        members = data.groups == group
        errors = f"{(report.predictions != data.labels)[members].sum()} of {members.sum()}"
        if (hits := np.bincount(report.assignment[members & (report.assignment >= 0)])).size:
            found = slices[hits.argmax()]
            share, cause = f"{hits.max()} of {found['size']}", advice.TITLES[found["cause"]]
            lines.append(row(name, errors, found["rank"], share, cause, titles(slices)[found["rank"]]))
        else:
            lines.append(row(name, errors, "none", "", "", "").rstrip())
    return "\n".join(lines)
