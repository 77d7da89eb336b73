"""Reads a CSV, TSV or Parquet table, in batches, into the arrays of the .npz format."""

import csv
from collections import defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
lazy import pyarrow.parquet

from cbslice_jax._inputs.files.archive import check_unpacked_size
from cbslice_jax._inputs.files.cells import Batch, Column, NumberParser
from cbslice_jax._inputs.files.columns import (
    CONCEPT_KEYS,
    OUTPUT_KINDS,
    VECTOR_KINDS,
    Layout,
    Naming,
    Role,
    find_layout,
)
from cbslice_jax._inputs.files.delimited import open_text
from cbslice_jax._inputs.files.metadata_cells import metadata_values
from cbslice_jax._inputs.files.proposals import Samples, advice_on_columns, propose
from cbslice_jax._inputs.files.vectors import vector_columns
from cbslice_jax._inputs.frames import counted_order
from cbslice_jax._inputs.names import fold, match_names
from cbslice_jax._inputs.values import joined, numbered_concepts

BATCH_ROWS = 30_000
NEEDED = {
    "outputs": "no header names the concepts' outputs, as logit:NAME, prob:NAME or score:NAME",
    "true": "there are no annotations, as true:NAME",
    "label": "there is no label column",
    "prediction": "there is neither a head nor a prediction column",
    "embeddings": "there are no embeddings, which the audit had",
}
PROPOSAL_ROWS, ADVICE_ROWS = 200, 30


def read_table(path: Path, naming: Naming, needs: Sequence[str]) -> dict[str, Any]:
    """The arrays, and the key of any concept `outputs`, which come as logits.

    `unused` names the other columns, with `advice` on them. `probability_names` are a pattern's classes.
    """
    try:
        header, batches = (
            _open_parquet(path) if path.suffix.lower() == ".parquet" else open_text(path, naming)
        )
        return _collect(path, header, _read_ahead(batches), naming, needs)
    except (UnicodeDecodeError, pa.ArrowException, csv.Error) as error:
        if isinstance(error, UnicodeDecodeError) or "UTF8" in str(error):
            raise ValueError(f'{path} is not UTF-8 text: save it as "CSV UTF-8".') from error
        raise ValueError(f"{path} is truncated, damaged or has no rows: {str(error)[:200]}") from error
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from error


def _read_ahead(batches: Iterator[Batch]) -> Iterator[Batch]:
    """The next batch is parsed on another core while this one is converted."""
    with ThreadPoolExecutor(1) as reader:
        pending = reader.submit(next, batches, None)
        while (batch := pending.result()) is not None:
            pending = reader.submit(next, batches, None)
            yield batch


def _open_parquet(path: Path) -> tuple[list[str], Iterator[Batch]]:
    file = pyarrow.parquet.ParquetFile(path)
    metadata = file.metadata
    stored = sum(metadata.row_group(group).total_byte_size for group in range(metadata.num_row_groups))
    check_unpacked_size("the table", max(stored, 4 * metadata.num_rows * metadata.num_columns))

    names, index = file.schema_arrow.names, _pandas_index(file.schema_arrow)

    def batches() -> Iterator[Batch]:
        start = 0
        for batch in file.iter_batches(BATCH_ROWS):
            rows = np.arange(start, start := start + len(batch))
            counted = [pa.array(each.start + each.step * rows) for each in index.values()]
            yield Batch(batch.columns + counted, rows + 1)

    return names + list(index), batches()


def _pandas_index(schema: pa.Schema) -> dict[str, range]:
    """An evenly spaced index, of which pandas saves only the name and the ends."""
    return {
        str(index["name"]): range(index["start"], index["stop"], index["step"])
        for index in (schema.pandas_metadata or {}).get("index_columns", ())
        if isinstance(index, dict) and index["name"] not in (None, *schema.names)
    }


def _samples(batch: Batch, header: list[str], places: Sequence[int], rows: int) -> Samples:
    return {
        header[place]: ["" if cell is None else str(cell) for cell in batch.columns[place][:rows].to_pylist()]
        for place in places
    }


def _check_needs(first: Batch, header: list[str], roles: list[Role | None], needs: Sequence[str]) -> None:
    serves_as = dict.fromkeys(OUTPUT_KINDS, "outputs") | {"probabilities": "prediction"}
    kinds = {serves_as.get(role[0], role[0]) for role in roles if role}
    if "true" in kinds and "label" in needs:  # An audit compares annotations with the concept outputs.
        needs = ["outputs", *needs]
    if missing := [need for need in needs if need not in kinds]:
        samples = _samples(first, header, range(len(header)), PROPOSAL_ROWS)
        raise ValueError(f"{NEEDED[missing[0]]}. {propose(samples, roles)}")


def _unused(first: Batch, header: list[str], roles: list[Role | None]) -> dict[str, Any]:
    places = [place for place, role in enumerate(roles) if role is None and header[place].strip()]
    samples = _samples(first, header, places, ADVICE_ROWS)
    advice = advice_on_columns(samples, {role[0] for role in roles if role})
    return {"unused": [header[place] for place in places], "advice": advice}


def _group_members(roles: list[Role | None], audited: Sequence[str]) -> dict[str, list[str]]:
    """The concepts GROUP=VALUE of each group that is not itself the name of a concept."""
    concepts = [role[1] for role in roles if role and role[0] in OUTPUT_KINDS and role[1]] or audited
    members: dict[str, list[str]] = defaultdict(list)
    for name in concepts:
        if "=" in name:
            members[fold(name.partition("=")[0])].append(name)
    own = set(map(fold, concepts))
    return {group: names for group, names in members.items() if group not in own}


def _unpack(
    batch: Batch,
    header: list[str],
    roles: list[Role | None],
    names: list[str] | None,
    groups: dict[str, list[str]],
) -> tuple[list[Column], list[Role | None], list[str] | None]:
    """The columns and their roles, with lists and groups of concepts spread out; and the concepts' names."""
    columns: list[Column] = []
    spread_roles: list[Role | None] = []
    for name, cells, role in zip(header, batch.columns, roles, strict=True):
        column = Column(name, cells, batch.lines)
        if role and role[0] in CONCEPT_KEYS and role[1] is None:
            if role[0] != "true" and not names:
                column.check_commas_are_separators()
            items = column.items(len(names) if names else None)
            names = names or numbered_concepts(len(items))
            columns, spread_roles = [*columns, *items], [*spread_roles, *((role[0], each) for each in names)]
        elif role and role[0] == "true" and (members := groups.get(fold(str(role[1])))):
            columns += column.one_hot([member.partition("=")[2].strip() for member in members])
            spread_roles += [("true", member) for member in members]
        else:
            columns.append(column)
            spread_roles.append(role)
    return columns, spread_roles, names


def _collect(
    path: Path, header: list[str], batches: Iterator[Batch], naming: Naming, needs: Sequence[str]
) -> dict[str, Any]:
    naming.check_found(header)
    roles, parser, names = [naming.role(name) for name in header], NumberParser(), naming.concept_names
    layout, outputs, annotations = None, [], []
    plain: dict[str, list[Column]] = defaultdict(list)
    groups, arrays = _group_members(roles, naming.audited), dict[str, Any]()
    vectors = {kind: found for kind in VECTOR_KINDS if (found := vector_columns(kind, header, roles))}
    blocks: dict[str, list[np.ndarray]] = defaultdict(list)
    for batch in map(_drop_empty_rows, batches):
        if len(batch.lines) == 0:
            continue
        columns, spread_roles, names = _unpack(batch, header, roles, names, groups)
        if layout is None:
            layout = find_layout([column.name for column in columns], spread_roles)
            _check_needs(batch, header, roles, needs)
            layout, arrays = _named(layout, naming.concept_names), _unused(batch, header, roles)
        if layout.kind is not None:
            parse = parser.logits_of_probabilities if layout.kind == "prob" else parser.logits
            outputs.append(np.array([parse(columns[index]) for index in layout.outputs], np.float32).T)
        if layout.annotations:
            annotations.append(
                np.array([parser.annotations(columns[index]) for index in layout.annotations], np.float32).T
            )
        for kind, places in vectors.items():
            known_width = blocks[kind][0].shape[1] if blocks[kind] else None
            width = 1 if len(places) > 1 else known_width
            parts = [Column(header[place], batch.columns[place], batch.lines) for place in places.values()]
            blocks[kind].append(np.hstack([parser.vectors(part, kind, width) for part in parts]))
        for key, index in layout.plain.items():
            plain[key].append(columns[index])
    if layout is None:
        raise ValueError("the table has a header but no rows.")
    arrays |= {
        key: metadata_values(path, parts)
        if key.startswith("meta:")
        else np.fromiter((entry for part in parts for entry in part.entries()), object)
        for key, parts in plain.items()
    }
    if "embeddings" in vectors:
        arrays["embeddings"] = joined(blocks["embeddings"])
    if "probabilities" in vectors:
        arrays["probabilities"] = np.concatenate(blocks["probabilities"])
    if len(vectors.get("probabilities", ())) > 1:
        arrays["probability_names"] = list(vectors["probabilities"])
    if layout.concept_names != numbered_concepts(len(layout.concept_names)):
        arrays["concept_names"] = layout.concept_names
    if layout.kind is not None:
        arrays |= {"concept_logits": joined(outputs), "outputs": CONCEPT_KEYS[layout.kind]}
    return arrays | ({"concepts": joined(annotations)} if annotations else {})


def _named(layout: Layout, given: list[str] | None) -> Layout:
    """The concepts with the names from --concept-names, and in their order, which is also the head's."""
    own = layout.concept_names
    if given is None or not own:
        return layout
    order = [place for place in match_names(given, own) if place is not None]
    if len(set(order)) < len(given):
        order = [0] if len(own) == 1 else counted_order(own) or []
    if not len(order) == len(given) == len(own):
        raise ValueError(
            f"--concept-names has {len(given)} names, which need a list column, or as many numbered columns."
        )
    return layout._replace(
        concept_names=given,
        outputs=[layout.outputs[place] for place in order] if layout.outputs else [],
        annotations=[layout.annotations[place] for place in order] if layout.annotations else [],
    )


def _drop_empty_rows(batch: Batch) -> Batch:
    empty = np.ones(len(batch.lines), bool)
    for column in batch.columns:
        is_text = pa.types.is_string(column.type)
        blank = pc.equal(pc.utf8_trim_whitespace(column), "").fill_null(True) if is_text else column.is_null()
        empty &= np.asarray(blank)
        if not empty.any():
            return batch
    return Batch([column.filter(~empty) for column in batch.columns], batch.lines[~empty])
