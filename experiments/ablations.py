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
COLUMNS = ["method", "case", "seed", *METRICS]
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


def part_with(part: str, **settings: Any) -> cb.Recipe:
    return formed_with(**{part: replace(getattr(cb.Config().recipe().form, part), **settings)})


DEFAULT = {
    FULL: cb.Config().recipe(),
    "rules by evidence alone": part_with("rules", sharpness=0.0),
    "no preference for short rules": part_with("rules", brevity=0.0),
    "specificity 0": formed_with(specificity=0.0),
    "no whitening": formed_with(shrinkage=1.0),
    "no residual": formed_with(weights=cb.steps.Weights(residual=0.0)),
    "no size": formed_with(weights=cb.steps.Weights(size=0.0)),
    "3 neighbours": part_with("communities", neighbours=3),
    "resolution 0.1": part_with("communities", resolution=0.1),
    "no correct rows in the graph": part_with("communities", company=0.0),
    "no joining": part_with("communities", likeness=10.0),
    "no test of asymmetry": formed_with(asymmetry=-1e9),
    "no gradient steps": cb.Config(epochs=0).recipe(),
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
    """The full method's F1@10, and each ablation's paired change in it."""
    f1 = scores.groupby(["case", "method"])["F1@10"].mean().unstack()[list(DEFAULT)]
    table = f1.sub(f1[FULL], axis=0).agg(lambda each: f"{each.mean():+.3f} ± {each.sem():.3f}")
    table[FULL] = f"{f1[FULL].mean():.3f}"
    return table.rename_axis("The default").to_frame("F1@10")


def main(argv: Sequence[str] | None = None) -> None:
    parser = command.table_parser(__doc__, seeds=1, baselines=False)
    parser.add_argument("method", choices=["default", "paper"])
    parser.add_argument("cases", type=command.case_folder, help="a folder of .npz cases with groups")
    args = parser.parse_args(argv)
    scores = evaluate_cbslice(PAPER if args.method == "paper" else DEFAULT, args.cases, args.seeds, args.work)
    table = paper_table(scores) if args.method == "paper" else default_table(scores)
    publish(args, f"{args.method}_ablations", scores[scores.columns.intersection(COLUMNS)], [table])


if __name__ == "__main__":
    main()
