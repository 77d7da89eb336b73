"""Reads a table's metadata columns, with the types that the file declares."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
lazy import pandas as pd
lazy import pyarrow.parquet

from cbslice_jax._inputs.files.cells import Column
from cbslice_jax._inputs.metadata.columns import Untyped


def metadata_values(path: Path, batches: list[Column]) -> Any:
    """One column of the table at `path`, as `audit` takes it."""
    if path.suffix.lower() != ".parquet":
        return Untyped(_entries(batches))
    name, kind = batches[0].name, batches[0].cells.type
    schema = pyarrow.parquet.read_schema(path)
    cells = pa.chunked_array([batch.cells for batch in batches])
    if frequency := _period_frequency(schema, name):
        ordinals = pa.chunked_array([getattr(chunk, "storage", chunk) for chunk in cells.chunks])
        return pd.PeriodIndex.from_ordinals(ordinals.fill_null(pd.NaT.value).to_numpy(), freq=frequency)
    if pa.types.is_nested(kind) or isinstance(kind, pa.BaseExtensionType) or pa.types.is_binary(kind):
        return _entries(batches)
    values = cells.to_pandas(integer_object_nulls=True).array
    # Parquet keeps only text as categories. For other codes, pandas leaves a note.
    notes = (schema.pandas_metadata or {}).get("columns", ())
    is_categorical = any(
        note["field_name"] == name and note["pandas_type"] == "categorical" for note in notes
    )
    return pd.Categorical(values) if is_categorical else values


def _entries(batches: list[Column]) -> np.ndarray:
    return np.array([entry for batch in batches for entry in batch.entries()], object)


def _period_frequency(schema: pa.Schema, name: str) -> str | None:
    """Arrow knows the type of periods only once pandas has registered it, and otherwise leaves a note."""
    if schema.get_field_index(name) < 0:
        return None
    field = schema.field(name)
    if getattr(field.type, "extension_name", None) == "pandas.period":
        return field.type.freq
    if (field.metadata or {}).get(b"ARROW:extension:name") == b"pandas.period":
        return json.loads(field.metadata[b"ARROW:extension:metadata"])["freq"]
    return None
