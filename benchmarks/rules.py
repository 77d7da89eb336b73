"""The search for failing rules over metadata, beside two subgroup discovery libraries."""

import json
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import cbslice_jax as cb
from benchmarks.timing import Comparison, measure
from cbslice_jax._inputs.metadata.facts import check_metadata, choose_tests, run_tests


def clinic(rows: int) -> pd.DataFrame:
    """22 columns, of which 20 are idle. Rows at site F above the age of 70 fail eight times as often."""
    rng = np.random.default_rng(0)
    idle = {f"x{n}": rng.normal(size=rows) if n % 2 else rng.choice(list("abcde"), rows) for n in range(20)}
    table = pd.DataFrame({"site": rng.choice(list("ABCDEF"), rows), "age": rng.integers(20, 91, rows)} | idle)
    return table.assign(error=rng.random(rows) < np.where((table.site == "F") & (table.age > 70), 0.4, 0.05))


def search(table: pd.DataFrame) -> set[str]:
    """From the DataFrame to rules, as `audit` does it. Returns the first one's conditions."""
    rows = len(table)
    columns = check_metadata(table.drop(columns="error"), table, rows)
    tests = choose_tests(columns)
    facts = np.hstack([np.full((rows, 1), -1, np.int8), run_tests(tests, columns, rows)])
    first = cb.find_rules(
        facts, np.zeros(rows, int), table["error"].to_numpy(), num_classes=2, num_concepts=1
    )
    return {tests[fact - 1]["holds" if holds else "fails"] for fact, holds in first.terms(0)}


def rules(python: Path) -> Iterator[Comparison]:
    for rows in (10_000, 100_000):
        table = clinic(rows)
        with tempfile.TemporaryDirectory() as scratch:
            table.to_csv(path := Path(scratch, "table.csv"), index=False)
            command = [python, Path(__file__).with_name("subgroup_peers.py"), path]
            peers = json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
        own = measure(partial(search, table))
        print("The first rules:", own.result, peers, file=sys.stderr)
        for peer, (seconds, _) in peers.items():
            yield Comparison(f"Rule search, {rows:,} rows × 22 columns", peer, seconds, own.best, own.first)
