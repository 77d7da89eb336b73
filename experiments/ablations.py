"""The paper's ablations of its own method."""

from collections.abc import Sequence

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


def main(argv: Sequence[str] | None = None) -> None:
    parser = command.table_parser(__doc__, seeds=1, baselines=False)
    parser.add_argument("cases", type=command.case_folder, help="a folder of .npz cases with groups")
    args = parser.parse_args(argv)
    scores = evaluate_cbslice(PAPER, args.cases, args.seeds, args.work)
    publish(args, "paper_ablations", scores[COLUMNS], [paper_table(scores)])


if __name__ == "__main__":
    main()
