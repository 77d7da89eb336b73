"""The paper's protocol: train CBMs of each kind from several seeds, and compare all methods on each."""

import sys
from argparse import Namespace
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial

import pandas as pd

import cbslice_jax as cb
from experiments.cache import cached
from experiments.case import Case
from experiments.compare import compare, summary
from experiments.plots import score_bars
from experiments.publishing import publish
from experiments.slicing import METRICS
from experiments.training import Training

# P@10 and MGF as reported by Konforti et al. 2026: CB-SLICE, then the best baseline on each metric.
REPORTED = {
    ("waterbirds", "sequential"): ((0.78, 0.70), (0.72, 0.25)),
    ("waterbirds", "joint"): ((0.83, 0.76), (0.62, 0.25)),
    ("celeba", "sequential"): ((0.92, 0.66), (0.63, 0.51)),
    ("metashift", "joint"): ((0.91, 0.86), (0.86, 0.72)),
    ("mnist_sum", "joint"): ((1.00, 0.95), (0.50, 0.56)),
}


def spread_table(name: str, training: Training, scores: pd.DataFrame) -> pd.DataFrame:
    """Mean ± standard deviation over the models, above the paper's figures where it has any."""
    methods = scores.groupby("method", sort=False)
    table = methods[METRICS].agg(
        lambda s: f"{s.mean():.2f} ± {s.std():.2f}" if len(s) > 1 else f"{s.mean():.2f}"
    )
    table["Best setting"] = methods["setting"].first()
    for row, figures in zip(
        ("CB-SLICE", "best baseline"), REPORTED.get((name, training.scheme), ()), strict=False
    ):
        table.loc[f"*Reported in the paper: {row}*", METRICS[:2]] = [f"{figure:.2f}" for figure in figures]
    return table.rename_axis(
        f"{training.scheme.capitalize()} on {training.inputs}, n = {scores['case'].nunique()}"
    )


def replicate(
    args: Namespace,
    name: str,
    trainings: Mapping[str, Training],
    train: Callable[[Training], Case],
    data_key: object,
    more: Mapping[str, cb.Config] | None = None,
) -> None:
    """Trains, compares and publishes. `data_key` holds whatever else decides what `train` returns."""
    scores, tables, models = [], [], {}
    for kind, training in trainings.items():
        cases = {}
        for seeded in (replace(training, seed=seed) for seed in range(args.seeds)):
            label = f"{kind}_{seeded.seed}"
            case = cached(args.work / "models", (name, data_key, seeded), partial(train, seeded))
            models[label] = case.summary()
            print(f"{label}: {case.summary()}", file=sys.stderr)
            if case.group_names.size:
                case.save(args.work / "trained" / name / f"{label}.npz")
                cases[label] = case
        if cases:
            column = f"{training.scheme.capitalize()} on {training.inputs}, n = {len(cases)}"
            scores.append(compare(args, cases, 1, more).assign(kind=column))
            tables.append(spread_table(name, training, scores[-1]))
    if not scores:
        sys.exit("No model fails on a known group, so there is nothing to score.")
    tables.append(
        pd.Series(models, name="Errors, and each failing group's errors/rows").rename_axis("Model").to_frame()
    )
    whole = pd.concat(scores)
    publish(args, name, whole, [summary(whole, "kind")], score_bars(whole), tables)
