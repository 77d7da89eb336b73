"""The default on many drawn cases, from logits and from embeddings, beside tuned baselines on the latter."""

from collections.abc import Sequence

import pandas as pd

import cbslice_jax as cb
from experiments import command
from experiments.evaluation import best_settings, evaluate_baselines, evaluate_cbslice
from experiments.publishing import publish

DEFAULT = "CB-SLICE, default"


def main(argv: Sequence[str] | None = None) -> None:
    parser = command.table_parser(__doc__, seeds=1)
    parser.add_argument("cases", type=command.case_folder, help="a folder of .npz cases with embeddings")
    args = parser.parse_args(argv)
    inputs = {
        "Logits": {name: case.without_embeddings() for name, case in args.cases.items()},
        "Embeddings": args.cases,
    }
    ours = [
        evaluate_cbslice({DEFAULT: cb.Config()}, cases, args.seeds, args.work).assign(input=name)
        for name, cases in inputs.items()
    ]
    theirs = best_settings(evaluate_baselines(args.baselines, args.cases, args.work), ["F1@10"])
    scores = pd.concat([*ours, theirs.assign(input="Embeddings")])
    by_case = scores.groupby(["method", "input", "case"])["F1@10"].mean().groupby(["method", "input"])
    table = by_case.agg(lambda each: f"{each.mean():.3f} ± {each.sem():.3f}").unstack()[list(inputs)]
    sums = scores[scores["method"] == DEFAULT].groupby("input")[["groups", "leading"]].sum()
    shares = sums["leading"] / sums["groups"]
    table.loc["Groups that lead a confirmed slice of the default"] = shares.map("{:.2f}".format)
    publish(args, "banks", scores, [table.rename_axis("F1@10 ± s.e.")])


if __name__ == "__main__":
    main()
