"""SliceLine and pysubgroup on a table. They need NumPy 1, so this runs in an environment of its own.

As a program: python subgroup_peers.py TABLE.csv, which prints each one's seconds and best rule as JSON.
"""

import json
import sys
import time

import numpy as np
import pandas as pd
import pysubgroup as ps
from sliceline import Slicefinder

DEPTH, RULES, BINS = 3, 10, 5


def with_pysubgroup(table: pd.DataFrame) -> str:
    selectors, target = ps.create_selectors(table, BINS, ignore=["error"]), ps.BinaryTarget("error", True)
    task = ps.SubgroupDiscoveryTask(table, target, selectors, ps.StandardQF(0.5), RULES, DEPTH)
    return str(ps.BeamSearch().execute(task).to_descriptions()[0][1])


def with_sliceline(table: pd.DataFrame) -> str:
    features = table.drop(columns="error")
    codes = features.apply(lambda c: pd.qcut(c, BINS, labels=False) if c.nunique() > 12 else c.factorize()[0])
    # One level less, since the third needs tens of gigabytes at 100,000 rows.
    finder = Slicefinder(alpha=0.95, k=RULES, max_l=DEPTH - 1, min_sup=50, verbose=False)
    finder.fit(codes.to_numpy(), table["error"].to_numpy(np.float64))
    return " and ".join(name for name, value in zip(features, finder.top_slices_[0]) if value is not None)  # noqa: B905


if __name__ == "__main__":
    rows, results = pd.read_csv(sys.argv[1]), {}
    rows = rows.astype(dict.fromkeys(rows.select_dtypes(exclude=["number", "bool"]), object))
    for peer, search in {"pysubgroup, beam search": with_pysubgroup, "SliceLine": with_sliceline}.items():
        search(rows[:3000].filter(["site", "age", "error"]))  # compiles SliceLine's kernels
        start = time.perf_counter()
        rule = search(rows)
        results[peer] = time.perf_counter() - start, rule
    print(json.dumps(results))
