"""Every interface on a small and a large input: the first call, and the best later one."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pyarrow as pa
from flax import nnx
from pyarrow import csv

import cbslice_jax as cb
from benchmarks.startup import command_seconds
from benchmarks.synthetic import outputs
from benchmarks.timing import Cells, measure
from cbslice_jax.models import CBM, train

SIZES, CONCEPTS, CLASSES, FEATURES = (5000, 50_000), 32, 20, 64
HEADER = "Seconds", *(f"{rows:,} rows, {call}" for rows in SIZES for call in ("first", "again"))


class Features(nnx.Module):
    out_features = FEATURES

    def __call__(self, batch: jax.Array) -> jax.Array:
        return batch


def seconds(rows: int, folder: Path) -> Iterator[tuple[str, tuple[float, float]]]:
    key, data = jax.random.key(0), outputs(rows, CONCEPTS, CLASSES)
    head, logits, concepts, labels = data.values()
    yield "`audit`", (first := measure(lambda: cb.audit(key, **data), repeats=1))[:2]
    report, on_device, jitted = first.result, jax.device_put(tuple(data.values())), jax.jit(cb.discover)
    after = cb.audit(key, head, np.where(labels[:, None] == 0, 8 * concepts - 4, logits), concepts, labels)
    features = np.random.default_rng(0).standard_normal((rows, FEATURES), np.float32)
    model = CBM(Features(), CONCEPTS, CLASSES, inputs="probs", rngs=nnx.Rngs(0))
    works = {
        "`jit(discover)`": lambda: jitted(key, *on_device),
        "`report.assign`": lambda: report.assign(logits, concepts, labels),
        "`compare`": lambda: cb.compare(report, after),
        "`repair`": lambda: cb.repair(key, **data),
        "`report.save`": lambda: report.save(folder / "report"),
        "`load`": lambda: cb.load(folder / "report"),
        "`encode`, one layer": lambda: cb.encode(model.encoder, features, progress=False),
        "`train`, one epoch of it": lambda: train(
            key, model, features, concepts, labels, epochs=1, progress=False
        ),
    }
    for name, work in works.items():
        yield name, measure(work, repeats=1)[:2]

    table = pd.concat(
        [pd.DataFrame(logits).add_prefix("logit:c"), pd.DataFrame(np.int8(concepts)).add_prefix("true:c")],
        axis=1,
    ).assign(label=labels, prediction=report.predictions)
    table.to_parquet(folder / "rows.parquet")
    csv.write_csv(pa.Table.from_pandas(table), folder / "rows.csv")
    np.savez(folder / "head.npz", head_weight=head.weight, head_bias=head.bias, head_inputs="probs")
    for suffix in ("csv", "parquet"):
        arguments = "discover", folder / f"rows.{suffix}", "--head", folder / "head.npz"
        yield f"`cbslice discover`, .{suffix}", command_seconds(*arguments)


def interfaces() -> Iterator[Cells]:
    with tempfile.TemporaryDirectory() as scratch:
        columns = [dict(seconds(rows, Path(scratch))) for rows in SIZES]
    for name in columns[0]:
        yield name, *(f"{each:.3g}" for column in columns for each in column[name])
