"""The paper's ablations of its own method, and the default without each of its parts."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import pandas as pd

import cbslice_jax as cb
from experiments import command
from experiments.evaluation import evaluate_cbslice
from experiments.publishing import publish
from experiments.slicing import METRICS

FULL = "full method"
COLUMNS = ["method", "suite", "case", "seed", *METRICS]
PAPER = {
    FULL: cb.Config.paper(),
    "all concepts": cb.Config.paper(concept_filter="none"),
    "L_GMM alone": cb.Config.paper(auxiliary=()),
    "L_GMM + L_true": cb.Config.paper(auxiliary=("true",)),
    "linear layer": cb.Config.paper(model="linear"),
}


def formed_with(**settings: Any) -> cb.Recipe:
    recipe = cb.Config().recipe()
    return recipe._replace(form=replace(recipe.form, **settings))


def rules_with(**settings: Any) -> cb.Recipe:
    return formed_with(rules=replace(cb.Config().recipe().form.rules, **settings))


DEFAULT = {
    FULL: cb.Config().recipe(),
    "no rules or hints": cb.Config(seed_with_rules=False).recipe(),
    "no hints": formed_with(hints=False),
    "rules by evidence alone": rules_with(sharpness=0.0),
    "no preference for short rules": rules_with(brevity=0.0),
    "no whitening": formed_with(shrinkage=1.0),
    "no blend": formed_with(blend_weight=0.0),
    "no learnt metric": formed_with(metric_shrinkage=1.0),
    "no joining": formed_with(likeness=10.0),
    "rules ignored in joining": formed_with(rule_bonus=0.0),
    "no gradient steps": cb.Config(epochs=0).recipe(),
    "no auxiliary losses": cb.Config(auxiliary=()).recipe(),
    "ECTP filter alone": cb.Config(concept_filter="ectp").recipe(),
    "ranked by SI": cb.Config(rank_by="informativeness").recipe(),
}


def verdict(differences: pd.Series) -> str:
    """Whether per-case differences from the full method are more than two standard errors from zero."""
    if not abs(differences.mean()) > 2 * differences.sem():
        return "no clear difference"
    return "worse, as the paper says" if differences.mean() < 0 else "better, against the paper"


def paper_table(scores: pd.DataFrame) -> pd.DataFrame:
    """Each ablation's scores, and its paired change in the paper's two metrics."""
    means, rows = scores.groupby(["method", "case"])[METRICS].mean(), {}
    for change in PAPER:
        rows[change] = means.loc[change].mean().to_dict()
        if change != FULL:
            differences = (means.loc[change] - means.loc[FULL])[METRICS[:2]].mean(axis=1)
            rows[change]["Change ± s.e."] = f"{differences.mean():+.2f} ± {differences.sem():.2f}"
            rows[change]["Verdict"] = verdict(differences)
    return pd.DataFrame.from_dict(rows, orient="index").rename_axis("`Config.paper()`")


def default_table(scores: pd.DataFrame) -> pd.DataFrame:
    """The full method's F1@10 on each suite, and each ablation's paired change in it."""
    f1 = scores.groupby(["suite", "case", "method"], sort=False)["F1@10"].mean().unstack()[list(DEFAULT)]
    changes = f1.sub(f1[FULL], axis=0).groupby("suite", sort=False)
    table = changes.agg(lambda each: f"{each.mean():+.3f} ± {each.sem():.3f}")
    table[FULL] = f1[FULL].groupby("suite").mean().map("{:.3f}".format)
    return table.T.rename_axis("The default's F1@10")


def main(argv: Sequence[str] | None = None) -> None:
    parser = command.table_parser(__doc__, seeds=2, baselines=False)
    parser.add_argument("method", choices=["default", "paper"])
    parser.add_argument("cases", type=command.suites, help="a folder of .npz cases with groups")
    args = parser.parse_args(argv)
    if args.method == "paper":
        scores = evaluate_cbslice(PAPER, args.cases["Annotated"], args.seeds, args.work)
    else:
        cases = {f"{suite}/{name}": case for suite, each in args.cases.items() for name, case in each.items()}
        scores = evaluate_cbslice(DEFAULT, cases, args.seeds, args.work)
        scores[["suite", "case"]] = scores["case"].str.split("/", expand=True)
    table = paper_table(scores) if args.method == "paper" else default_table(scores)
    publish(args, f"{args.method}_ablations", scores[scores.columns.intersection(COLUMNS)], [table])


if __name__ == "__main__":
    main()
