"""Whether the default's findings hold on rows that it has not seen, and in another order."""

from collections.abc import Sequence

import jax
import numpy as np
import pandas as pd

import cbslice_jax as cb
from experiments import command
from experiments.case import Case
from experiments.publishing import publish
from experiments.slicing import Slicing, score


def audit(case: Case, rows: np.ndarray, seed: int = 0, **settings: int) -> cb.Report:
    outputs = case.outputs
    concepts = None if outputs.concepts is None else outputs.concepts[rows]
    arrays = outputs.concept_logits[rows], concepts, outputs.labels[rows]
    return cb.audit(jax.random.key(seed), outputs.head, *arrays, config=cb.Config(**settings))


def confirmed(report: cb.Report, kinds: Sequence[str] = ("rule", "pattern")) -> list[dict]:
    return [found for found in report.to_dict()["slices"] if found["confirmed"] and found["kind"] in kinds]


def stability(case: Case) -> dict[str, float]:
    """Each confirmed slice's best Jaccard index with one from shuffled rows and another key."""
    rows = np.arange(len(case.groups))
    order = np.random.default_rng(0).permutation(rows)
    first, second = audit(case, rows), audit(case, order, seed=1)
    others = [set(order[second.assignment == found["rank"]]) for found in confirmed(second)]
    members = [set(rows[first.assignment == found["rank"]]) for found in confirmed(first) if found["size"]]
    best = [max((len(own & other) / len(own | other) for other in others), default=0) for own in members]
    return {"Jaccard index, shuffled and with another key": np.mean(best) if best else np.nan}


def held_out(case: Case) -> dict[str, float]:
    """Fitted on a random half, and measured on the other."""
    fitted, new = np.array_split(np.random.default_rng(0).permutation(len(case.groups)), 2)
    outputs, report = case.outputs, audit(case, fitted)
    is_error, patterns = outputs.errors[new], confirmed(report, ["pattern"])
    covered = report.covers(outputs.concept_logits[new])[:, [found["rank"] for found in patterns]]
    figures = {}
    if (flagged := covered.any(1)).any():
        figures = {
            "Share of new rows that confirmed patterns flag": flagged.mean(),
            "Their error rate": is_error[flagged].mean(),
            "That of the other rows": is_error[~flagged].mean(),
            "The ratio of the two": is_error[flagged].mean() / is_error[~flagged].mean(),
            "A pattern's reported error rate": np.mean([found["error_rate"] for found in patterns]),
            "Its rate on the new rows": np.mean([is_error[own].mean() for own in covered.T if own.any()]),
        }
    for name, model in (("trained", report), ("untrained", audit(case, fitted, epochs=0))):
        concepts = None if outputs.concepts is None else outputs.concepts[new]
        assignment = np.full(len(case.groups), -1)
        assignment[new] = model.assign(outputs.concept_logits[new], concepts, outputs.labels[new]).assignment
        only_new = case._replace(groups=np.where(np.isin(np.arange(len(case.groups)), new), case.groups, -1))
        slicing = Slicing(assignment[outputs.errors], np.zeros(outputs.errors.sum()))
        figures[f"F1@10 of new errors, {name} mixture"] = score(only_new, slicing)["F1@10"]
    figures["What training adds"] = (
        figures["F1@10 of new errors, trained mixture"] - figures["F1@10 of new errors, untrained mixture"]
    )
    return figures


def main(argv: Sequence[str] | None = None) -> None:
    parser = command.table_parser(__doc__, seeds=1, baselines=False)
    parser.add_argument("cases", type=command.case_folder, help="a folder of .npz cases with groups")
    args = parser.parse_args(argv)
    scores = pd.DataFrame(
        [{"case": name} | stability(case) | held_out(case) for name, case in args.cases.items()]
    )
    table = scores.drop(columns="case").agg(lambda each: f"{each.mean():.3f} ± {each.sem():.3f}")
    publish(args, "new_rows", scores, [table.rename_axis("The default").to_frame("Mean ± s.e.")])


if __name__ == "__main__":
    main()
