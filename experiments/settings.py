"""The default without each of its settings in turn. Most are traced, so they share one compiled program."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import jax
import numpy as np
import pandas as pd
from tqdm import tqdm

import cbslice_jax as cb
from experiments import command
from experiments.case import Case
from experiments.publishing import publish
from experiments.slicing import Slicing, score

FULL = "The default"
CHANGES: dict[str, dict[str, float]] = {
    FULL: {},
    "`sharpness` 0": {"sharpness": 0},
    "`brevity` 0": {"brevity": 0},
    "`specificity` 0": {"specificity": 0},
    "`shrinkage` 1: no whitening": {"shrinkage": 1},
    "`residual` 0": {"residual": 0},
    "`size` 0": {"size": 0},
    "`resolution` 0.1": {"resolution": 0.1},
    "`likeness` 10: no joining": {"likeness": 10},
    "`asymmetry` −∞: no test": {"asymmetry": -np.inf},
    "`neighbours` 3": {"neighbours": 3},
    "`company` 0": {"company": 0},
}
RECIPE = cb.Config().recipe()
FORM: Any = RECIPE.form
TRACED = {
    **{name: getattr(FORM, name) for name in ("specificity", "shrinkage", "asymmetry")},
    **{name: getattr(FORM.rules, name) for name in ("sharpness", "brevity")},
    **{name: getattr(FORM.weights, name) for name in ("residual", "size")},
    **{name: getattr(FORM.communities, name) for name in ("resolution", "likeness")},
}
STATIC = {name: getattr(FORM.communities, name) for name in ("neighbours", "company")}


@jax.jit(static_argnames=list(STATIC))
def discover(arguments: tuple, traced: dict[str, Any], *, neighbours: int, company: float) -> cb.Slices:
    def pick(*names: str) -> dict[str, Any]:
        return {name: traced[name] for name in names}

    form = replace(
        FORM,
        rules=cb.steps.FailingRules(**pick("sharpness", "brevity")),
        weights=cb.steps.Weights(**pick("residual", "size")),
        communities=cb.steps.Communities(
            neighbours=neighbours, company=company, **pick("resolution", "likeness")
        ),
        **pick("specificity", "shrinkage", "asymmetry"),
    )
    # A step must be hashable, which one with traced fields is not.
    recipe = RECIPE._replace(form=lambda *inputs: form(*inputs))
    return cb.discover(jax.random.key(0), *arguments, config=recipe)


def measure(case: Case, change: dict[str, float]) -> dict[str, float]:
    outputs = case.outputs
    arguments = outputs.head, outputs.concept_logits, outputs.concepts, outputs.labels
    traced = {name: np.float32(change.get(name, value)) for name, value in TRACED.items()}
    static = {name: change.get(name, value) for name, value in STATIC.items()}
    slices = jax.device_get(discover(arguments, traced, **static))
    slicing = Slicing(slices.assignment[outputs.errors], slices.confidence[outputs.errors])
    members = [case.groups[slices.assignment == rank] for rank in np.flatnonzero(slices.active)]
    rules, is_rule = slices.rules, pd.Series(~slices.rules.is_empty)
    return {
        "F1@10": score(case, slicing)["F1@10"],
        "Slices of no planted group": sum(2 * (own < 0).sum() >= len(own) for own in members),
        "Error rate of a rule": pd.Series(slices.error_rate)[is_rule].mean(),
        "Conditions in a rule": pd.Series((rules.concept >= 0).sum(1) + (rules.label >= 0))[is_rule].mean(),
    }


def table(scores: pd.DataFrame) -> pd.DataFrame:
    """The default's means, and each paired change from them with its standard error."""
    by_case = scores.set_index(["method", "case"]).astype(float)
    rows = {
        name: (by_case.loc[name] - by_case.loc[FULL]).apply(
            lambda each: f"{each.mean():+.3f} ± {each.sem():.3f}"
        )
        for name in CHANGES
    }
    rows[FULL] = by_case.loc[FULL].mean().map("{:.3f}".format)
    return pd.DataFrame(rows).T.rename_axis("Setting")


def main(argv: Sequence[str] | None = None) -> None:
    parser = command.table_parser(__doc__, seeds=1, baselines=False)
    parser.add_argument("cases", type=command.case_folder, help="a folder of .npz cases with groups")
    args = parser.parse_args(argv)
    records = []
    for method, change in CHANGES.items():
        if change.keys() & STATIC.keys():
            jax.clear_caches()  # A process has room for only so many compiled programs.
        for name, case in tqdm(args.cases.items(), desc=method, disable=None):
            records.append({"method": method, "case": name, **measure(case, change)})
    scores = pd.DataFrame(records)
    publish(args, "settings", scores, [table(scores)])


if __name__ == "__main__":
    main()
