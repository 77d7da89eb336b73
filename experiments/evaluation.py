"""Runs methods on cases and scores them, with every result cached."""

import ast
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from pathlib import Path

import jax
import joblib
import numpy as np
import pandas as pd
from tqdm import tqdm

import cbslice_jax as cb
from experiments.baselines import BASELINES, READ_ANNOTATIONS
from experiments.cache import cached
from experiments.case import Case
from experiments.slicing import METRICS, Slicing, score

Record = dict[str, object]

# A hash of the method's code as it was imported, blind to formatting and comments.
CORE_VERSION = joblib.hash(
    [
        ast.dump(ast.parse(file.read_bytes()))
        for folder in ("_core", "_inputs")
        for file in sorted(Path(cb.__file__).with_name(folder).rglob("*.py"))
    ]
)


def run_cbslice(config: cb.Config | cb.Recipe, case: Case, seed: int) -> list[Record]:
    """The scores of the slices that a report shows, and the last epoch's loss.

    Also counts the groups that are most of a confirmed slice, and the first culprits in the top 3 keywords.
    """
    outputs = case.outputs
    arguments = outputs.head, outputs.concept_logits, outputs.concepts, outputs.labels
    report = cb.audit(
        jax.random.key(seed),
        *arguments,
        predictions=outputs.predictions,
        embeddings=outputs.embeddings,
        config=config,
    )
    slicing = Slicing(report.assignment[outputs.errors], report.confidence[outputs.errors])
    findings = report.to_dict()
    confirmed = [case.groups[report.assignment == s["rank"]] for s in findings["slices"] if s["confirmed"]]
    leads = [any(2 * (own == g).sum() > len(own) for own in confirmed) for g in range(len(case.group_names))]
    named = [
        found["culprits"][0]["concept"] in [each["concept"] for each in found["keywords"][:3]]
        for found in findings["slices"]
        if found["culprits"]
    ]
    counts = {"groups": len(leads), "leading": sum(leads), "culprits": len(named), "named": sum(named)}
    loss = [np.nan, *findings["diagnostics"]["losses"]][-1]
    return [{"setting": "", **score(case, slicing), "loss": loss, **counts}]


def run_baseline(name: str, case: Case, seed: int) -> list[Record]:
    """The scores of each setting."""
    return [
        {"setting": setting, **score(case, slicing)}
        for setting, slicing in BASELINES[name](case.outputs, seed)
    ]


def _collect(
    runs: Iterable[tuple[str, object, Callable[[Case, int], list[Record]]]],
    cases: Mapping[str, Case],
    seeds: int,
    folder: Path,
) -> pd.DataFrame:
    records = []
    for method, key, run in runs:
        for name, case in tqdm(cases.items(), desc=method, disable=None):
            for seed in range(seeds):
                results = cached(folder, (key, case.fingerprint(), seed), partial(run, case, seed))
                records += [{"method": method, "case": name, "seed": seed, **result} for result in results]
    return pd.DataFrame(records)


def evaluate_cbslice(
    configs: Mapping[str, cb.Config | cb.Recipe], cases: Mapping[str, Case], seeds: int, work: Path
) -> pd.DataFrame:
    """A row per configuration, case and seed. A change to the core starts a new cache."""
    runs = ((name, repr(config), partial(run_cbslice, config)) for name, config in configs.items())
    return _collect(runs, cases, seeds, work / "cbslice" / CORE_VERSION)


def evaluate_baselines(names: Iterable[str], cases: Mapping[str, Case], work: Path) -> pd.DataFrame:
    """A row per baseline, setting and case. Searches are slow, so they run from one seed."""
    blind = {name: case.without_annotations() for name, case in cases.items()}

    def scores(name: str) -> pd.DataFrame:
        # Most never read annotations, so one cached search serves with and without them.
        given = cases if name in READ_ANNOTATIONS else blind
        return _collect([(name, name, partial(run_baseline, name))], given, 1, work / "baselines")

    return pd.concat(map(scores, names))


def best_settings(scores: pd.DataFrame, metrics: list[str] = METRICS) -> pd.DataFrame:
    """Keeps each method's one setting with the best mean of the metrics over all cases."""
    means = scores.groupby(["method", "setting"])[metrics].mean().mean(axis=1)
    return scores[
        pd.MultiIndex.from_frame(scores[["method", "setting"]]).isin(means.groupby("method").idxmax())
    ]
