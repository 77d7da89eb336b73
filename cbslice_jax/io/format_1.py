"""Reads reports of format 1, whose arrays are an Orbax checkpoint, as the current format."""

import shutil
import tempfile
from pathlib import Path
from typing import Any

import jax
import numpy as np

from cbslice_jax.auditing.findings import FORMAT_VERSION, Findings


def read(folder: Path, findings: Findings) -> tuple[Findings, dict[str, Any], dict[str, np.ndarray]]:
    """The findings, the metadata and the arrays."""
    metadata, arrays = _read_checkpoint(folder)
    for found in findings["slices"]:
        for keyword in found["keywords"]:
            keyword |= {"false_positives": None, "false_negatives": None}
    return findings | {"format_version": FORMAT_VERSION, "subjects": findings["rows"]}, metadata, arrays


def _read_checkpoint(folder: Path) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    from orbax.checkpoint import v1 as orbax

    alone = orbax.Context()
    alone.multiprocessing.primary_host = jax.process_index()
    alone.multiprocessing.active_processes = {jax.process_index()}
    # Orbax reads a path as a pattern, so it gets a copy under a plain name.
    with tempfile.TemporaryDirectory() as scratch, alone:
        copy = shutil.copytree(folder, Path(scratch, "model"))
        # For the same reason, a save under a name with brackets left its arrays one level down.
        if not (copy / "state/manifest.ocdbt").exists():
            shutil.copytree(copy / "state/ocdbt.process_0", copy / "state", dirs_exist_ok=True)
        metadata: Any = orbax.metadata(copy).custom_metadata
        return metadata, orbax.load(copy)
