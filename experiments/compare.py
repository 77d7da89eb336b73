"""CB-SLICE against the baselines, on any folder of cases."""

from argparse import Namespace
from collections.abc import Mapping, Sequence

import pandas as pd

import cbslice_jax as cb
from experiments import command
from experiments.case import Case
from experiments.evaluation import best_settings, evaluate_baselines, evaluate_cbslice
from experiments.publishing import publish
from experiments.slicing import METRICS

CONFIGS = {"CB-SLICE, default": cb.Config(), "CB-SLICE, paper": cb.Config.paper()}


def compare(
    args: Namespace, cases: Mapping[str, Case], seeds: int, more: Mapping[str, cb.Config] | None = None
) -> pd.DataFrame:
    """Scores CB-SLICE untuned and in any `more` ways, and each baseline at its best setting here."""
    baselines = best_settings(evaluate_baselines(args.baselines, cases, args.work))
    return pd.concat([evaluate_cbslice(CONFIGS | dict(more or {}), cases, seeds, args.work), baselines])


def summary(scores: pd.DataFrame, columns: str) -> pd.DataFrame:
    """A row per method, and its three mean scores for each value of `columns`."""
    means = scores.groupby(["method", columns], sort=False)[METRICS].mean()
    cells = means.apply(lambda row: " / ".join(f"{value:.2f}" for value in row), axis=1).unstack()
    return cells.loc[scores["method"].unique(), scores[columns].unique()].rename_axis(" / ".join(METRICS))


def explanations(scores: pd.DataFrame) -> pd.DataFrame:
    """How often the default confirms a known group, and names a culprit among its first keywords."""
    own = scores[scores["method"] == "CB-SLICE, default"]
    sums = own.groupby("suite", sort=False)[["groups", "leading", "culprits", "named"]].sum()
    shares = {
        "Groups that lead a confirmed slice": sums["leading"] / sums["groups"],
        "First culprits in the top three keywords": sums["named"] / sums["culprits"],
    }
    return pd.DataFrame(shares).T.rename_axis("The default")


def by_case(scores: pd.DataFrame) -> pd.DataFrame:
    """The default on each case, beside the best that any baseline does there on each metric."""
    means = scores.groupby(["method", "case"])[METRICS].mean()
    best = means.drop(index=list(CONFIGS)).groupby("case").max().add_prefix("Best baseline's ")
    return means.loc["CB-SLICE, default"].join(best).rename_axis("Case")


def main(argv: Sequence[str] | None = None) -> None:
    parser = command.table_parser(__doc__, seeds=3)
    parser.add_argument("cases", type=command.suites, help="a folder of .npz cases with groups")
    parser.add_argument("--name", default="cases", help="the name of the result files")
    args = parser.parse_args(argv)
    parts = {
        suite: compare(args, cases, args.seeds).assign(suite=suite) for suite, cases in args.cases.items()
    }
    scores = pd.concat(parts.values())
    settings = scores.groupby(["method", "suite"])["setting"].first().unstack().rename_axis("Best setting")
    details = [
        *(by_case(part).rename_axis(suite) for suite, part in parts.items()),
        settings.drop(list(CONFIGS)),
    ]
    publish(args, args.name, scores, [summary(scores, "suite"), explanations(scores)], details=details)


if __name__ == "__main__":
    main()
