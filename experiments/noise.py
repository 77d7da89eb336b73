"""What wrong annotations do to causes, and how well wrong labels are found, beside cleanlab."""

from collections.abc import Sequence

import jax
import numpy as np
import pandas as pd
lazy from cleanlab.filter import find_label_issues

import cbslice_jax as cb
from experiments import command
from experiments.case import Case, Outputs
from experiments.publishing import publish
from experiments.slicing import Slicing, score

FLIPPED, MISLABELLED = 0.1, 0.03


def audit(rows: Outputs) -> cb.Report:
    return cb.audit(jax.random.key(0), rows.head, rows.concept_logits, rows.concepts, rows.labels)


def causes(case: Case, report: cb.Report) -> np.ndarray:
    """The cause of the slice that holds most of each known group."""
    found = ["none", *(each["cause"] for each in report.to_dict()["slices"])]
    groups = (case.outputs.errors & (case.groups == group) for group in range(len(case.group_names)))
    return np.array([found[np.bincount(report.assignment[rows] + 1).argmax()] for rows in groups])


def with_wrong_annotations(case: Case, clean: np.ndarray, rng: np.random.Generator) -> dict[str, float]:
    rows = case.outputs
    report = audit(
        rows._replace(concepts=np.abs(rows.concepts - (rng.random(rows.concepts.shape) < FLIPPED)))
    )
    noisy, slicing = (
        causes(case, report),
        Slicing(report.assignment[rows.errors], report.confidence[rows.errors]),
    )
    return {
        "F1@10": score(case, slicing)["F1@10"],
        "Noise estimated": np.mean(report.to_dict()["annotation_noise"]),
        "Groups": len(clean),
        "Keep their cause": np.sum(noisy == clean),
        "Go from concepts to head": np.sum((clean == "concepts") & (noisy == "head")),
    }


def with_wrong_labels(case: Case, clean: np.ndarray, rng: np.random.Generator) -> dict[str, float]:
    rows, classes = case.outputs, len(case.outputs.class_names)
    is_wrong = rng.random(len(rows.labels)) < MISLABELLED
    labels = np.where(
        is_wrong, (rows.labels + rng.integers(1, classes, len(is_wrong))) % classes, rows.labels
    )
    report = audit(rows._replace(labels=labels))
    ours = np.isin(np.arange(len(labels)), report.to_dict()["suspect_labels"])
    theirs = find_label_issues(labels, np.exp(rows.log_probs), n_jobs=1)
    return {
        "Precision": is_wrong[ours].mean() if ours.any() else np.nan,
        "Recall": ours[is_wrong].mean(),
        "cleanlab's precision": is_wrong[theirs].mean(),
        "cleanlab's recall": theirs[is_wrong].mean(),
        "Head groups": np.sum(clean == "head"),
        "Still blame the head": np.sum((clean == "head") & (causes(case, report) == "head")),
    }


def main(argv: Sequence[str] | None = None) -> None:
    parser = command.table_parser(__doc__, seeds=3, baselines=False)
    parser.add_argument(
        "cases", type=command.case_folder, help="a folder of annotated .npz cases with groups"
    )
    args, tables = parser.parse_args(argv), []
    clean = {name: causes(case, audit(case.outputs)) for name, case in args.cases.items()}
    for title, trial in (
        ("Annotations flipped", with_wrong_annotations),
        ("Labels wrong", with_wrong_labels),
    ):
        runs = [
            {title: name} | trial(case, clean[name], np.random.default_rng(seed))
            for name, case in args.cases.items()
            for seed in range(args.seeds)
        ]
        table = pd.DataFrame(runs).groupby(title).mean()
        tables.append(pd.concat([table, table.mean().to_frame("Mean").T]).rename_axis(title))
    publish(args, "noise", pd.concat(tables, axis=1).reset_index(), tables)


if __name__ == "__main__":
    main()
