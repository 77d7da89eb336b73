"""The paper's ablations, on its own configuration and on the default."""

from collections.abc import Sequence
from dataclasses import replace

import pandas as pd

import cbslice_jax as cb
from experiments import command
from experiments.evaluation import evaluate_cbslice
from experiments.plots import score_bars
from experiments.publishing import publish
from experiments.slicing import METRICS

BASES = {"Paper": cb.Config.paper(), "Default": cb.Config()}
FULL = "full method"
CHANGES = {
    FULL: {},
    "all concepts": {"concept_filter": "none"},
    "L_GMM alone": {"auxiliary": ()},
    "L_GMM + L_true": {"auxiliary": ("true",)},
    "linear layer": {"model": "linear", "warm_start": False},
}
# What the default adds to the published method, each taken away in turn.
WITHOUT = {
    FULL: {},
    "no rules": {"seed_with_rules": False},
    "no gradient steps": {"epochs": 0},
    "ranked by SI": {"rank_by": "informativeness"},
    "ECTP filter alone": {"concept_filter": "ectp"},
}


def verdict(differences: pd.Series) -> str:
    """Whether per-case differences from the full method are more than two standard errors from zero."""
    if not abs(differences.mean()) > 2 * differences.sem():
        return "no clear difference"
    return "worse, as the paper says" if differences.mean() < 0 else "better, against the paper"


def ablation_table(base: str, scores: pd.DataFrame) -> pd.DataFrame:
    """Each ablation's scores, and its paired change in the paper's two metrics."""
    means = scores.groupby(["method", "case"])[METRICS].mean()
    full, rows = means.loc[f"{base}: {FULL}"], {}
    for change in CHANGES:
        ablated = means.loc[f"{base}: {change}"]
        rows[change] = ablated.mean().to_dict()
        if change != FULL:
            differences = (ablated - full)[METRICS[:2]].mean(axis=1)
            rows[change]["Change ± s.e."] = f"{differences.mean():+.2f} ± {differences.sem():.2f}"
            rows[change]["Verdict"] = verdict(differences)
    return pd.DataFrame.from_dict(rows, orient="index").rename_axis(base)


def main(argv: Sequence[str] | None = None) -> None:
    parser = command.table_parser(__doc__, seeds=3, baselines=False)
    parser.add_argument("cases", type=command.case_folder, help="a folder of .npz cases with groups")
    args = parser.parse_args(argv)
    configs = {
        f"{base}: {change}": replace(config, **settings)
        for base, config in BASES.items()
        for change, settings in CHANGES.items()
    }
    configs |= {f"Default: {change}": cb.Config(**settings) for change, settings in WITHOUT.items()}
    scores = evaluate_cbslice(configs, args.cases, args.seeds, args.work).drop(columns="setting")
    means = scores.groupby("method")[METRICS].mean()
    without = means.loc[[f"Default: {change}" for change in WITHOUT]].set_axis(
        pd.Index(WITHOUT, name="Default")
    )
    tables = [*(ablation_table(base, scores) for base in BASES), without]
    publish(args, "ablations", scores, tables, score_bars(scores))


if __name__ == "__main__":
    main()
