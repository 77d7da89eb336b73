"""CB-SLICE against the baselines, on any folder of cases."""

from argparse import Namespace
from collections.abc import Mapping, Sequence

import pandas as pd

import cbslice_jax as cb
from experiments import command
from experiments.case import Case
from experiments.evaluation import best_settings, evaluate_baselines, evaluate_cbslice
from experiments.plots import score_bars
from experiments.publishing import publish
from experiments.slicing import METRICS

CONFIGS = {"CB-SLICE, default": cb.Config(), "CB-SLICE, paper": cb.Config.paper()}


def compare(args: Namespace, cases: Mapping[str, Case], seeds: int) -> pd.DataFrame:
    """Scores CB-SLICE untuned, and each baseline at its best setting for these cases."""
    baselines = best_settings(evaluate_baselines(args.baselines, cases, args.work))
    return pd.concat([evaluate_cbslice(CONFIGS, cases, seeds, args.work), baselines])


def by_case(scores: pd.DataFrame) -> pd.DataFrame:
    """The default on each case, beside the best that any baseline does there on each metric."""
    means = scores.groupby(["method", "case"])[METRICS].mean()
    best = means.drop(index=list(CONFIGS)).groupby("case").max().add_prefix("Best baseline's ")
    return means.loc["CB-SLICE, default"].join(best).rename_axis("Case")


def main(argv: Sequence[str] | None = None) -> None:
    parser = command.table_parser(__doc__, seeds=3)
    parser.add_argument("cases", type=command.case_folder, help="a folder of .npz cases with groups")
    parser.add_argument("--name", default="cases", help="the name of the result files")
    args = parser.parse_args(argv)
    scores = compare(args, args.cases, args.seeds)
    methods = scores.groupby("method", sort=False)
    table = (
        methods[METRICS].mean().assign(**{"Best setting": methods["setting"].first()}).rename_axis("Method")
    )
    publish(args, args.name, scores, [table, by_case(scores)], score_bars(scores))


if __name__ == "__main__":
    main()
