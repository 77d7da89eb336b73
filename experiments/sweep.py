"""The number of slices against loss and quality, and the paper's rule: stop where the loss levels off."""

from collections.abc import Sequence
from dataclasses import replace

import pandas as pd

import cbslice_jax as cb
from experiments import command
from experiments.evaluation import evaluate_cbslice
from experiments.plots import sweep_lines
from experiments.publishing import publish
from experiments.slicing import METRICS

BASES = {"Paper": cb.Config.paper(), "Default": cb.Config()}
LEVEL = 0.1  # The loss has levelled off once all but this share of its fall is behind.


def with_scaled_loss(scores: pd.DataFrame) -> pd.DataFrame:
    """Means per case and number of slices, with each case's loss scaled to run from 0 to 1."""
    means = scores.groupby(["case", "slices"])[["loss", *METRICS]].mean()
    scaled = (
        means.pop("loss")
        .groupby("case")
        .transform(lambda loss: (loss - loss.min()) / (loss.max() - loss.min()))
    )
    return means.assign(**{"Scaled loss": scaled})[["Scaled loss", *METRICS]]


def where_level(means: pd.DataFrame) -> pd.DataFrame:
    """Each case's row with the fewest slices at which its loss has levelled off."""
    return means[means["Scaled loss"] <= LEVEL].groupby("case").head(1)


def main(argv: Sequence[str] | None = None) -> None:
    parser = command.table_parser(__doc__, seeds=1, baselines=False)
    parser.add_argument("cases", type=command.case_folder, help="a folder of .npz cases with groups")
    parser.add_argument(
        "--slices", nargs="+", type=command.positive, default=[2, 5, 10, 15, 20, 30], help="to try"
    )
    args = parser.parse_args(argv)
    all_scores, curves, tables = [], {}, []
    for base, config in BASES.items():
        configs = {str(count): replace(config, num_slices=count) for count in args.slices}
        scores = evaluate_cbslice(configs, args.cases, args.seeds, args.work).drop(columns="setting")
        all_scores.append(scores.assign(slices=scores["method"].astype(int), method=base))
        means = with_scaled_loss(all_scores[-1])
        curves[base], level = means.groupby("slices").mean(), where_level(means)
        table = curves[base].rename(index=str).rename_axis(f"{base}: slices")
        table.loc[f"where the loss levels off (median {level.reset_index()['slices'].median():g})"] = (
            level.mean()
        )
        if config.num_slices is None:
            table.loc["chosen by the method"] = evaluate_cbslice(
                {base: config}, args.cases, args.seeds, args.work
            )[METRICS].mean()
        tables.append(table)
    publish(args, "sweep", pd.concat(all_scores), tables, sweep_lines(pd.concat(curves)))


if __name__ == "__main__":
    main()
