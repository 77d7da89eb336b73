"""Reads reports of format 1, whose arrays are an Orbax checkpoint, as format 2."""

import shutil
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
lazy from orbax.checkpoint import v1 as orbax

from cbslice_jax._core.heads.kinds import Kinds
from cbslice_jax._core.mixture.density import Mixture
from cbslice_jax._core.rows import Rows
from cbslice_jax._core.rules.rules import Rules
from cbslice_jax._core.select import Selection
from cbslice_jax._core.slicer import Verdict, gaussian_scores
from cbslice_jax._report.findings import Entry, no_rule

RULE_PENALTY, BENEFIT_OF_DOUBT = 30.0, 2.0


class FirstSlicer(NamedTuple):
    """The slices of format 1: Gaussians over logits less their usual values, each perhaps tied to a rule."""

    arrays: dict[str, Any]
    rules: Rules

    @property
    def projection(self) -> None:
        return None

    def _get(self, part: str, fields: str) -> list[Any]:
        return [self.arrays[f"slicer-{part}{field}"] for field in fields.split()]

    @property
    def kinds(self) -> Kinds:
        return Kinds()

    @property
    def selection(self) -> Selection:
        return Selection(*self._get("selection-", "concepts active class_ectp"))

    @property
    def mixture(self) -> Mixture:
        return Mixture(*self._get("mixture-", "log_weights means variances"))

    @property
    def reach(self) -> Any:
        return self.arrays["slicer-reach"]

    def covers(self, row: Rows) -> Any:
        return self.rules.matches(row.facts, row.labels) & ~self.rules.is_empty

    def verdict(self, row: Rows) -> Verdict:
        rules, (log_odds, merit) = (
            Rules(*self._get("seeds-rules-", "label concept value")),
            self._get("seeds-", "log_odds merit"),
        )
        (present, absent, unknown), logit_weight = self._get("", "usual logit_weight")
        logits, concepts, *_ = self.selection.narrow(row, self.kinds)
        is_blank, (means, variances) = (
            jnp.isnan(row.concepts).all(),
            self._get("residuals-", "means variances"),
        )
        usual = jnp.where(jnp.isnan(concepts), unknown, concepts * present + (1 - concepts) * absent)
        mixture = jax.tree.map(
            lambda raw, residual: jnp.where(is_blank, raw, residual),
            self.mixture,
            self.mixture._replace(means=means + usual, variances=variances),
        )
        meets = rules.matches(row.facts, row.labels) & ~rules.is_empty
        may_meet = rules.matches(
            row.facts, jnp.where(row.labels < 0, rules.label, row.labels), if_unknown=is_blank
        )
        claims = meets & (jnp.arange(len(meets)) == jnp.where(meets, merit, -jnp.inf).argmax())
        is_open = claims | (jnp.diag(may_meet) & ~meets)
        prior = jnp.where(
            claims, log_odds, jnp.where(is_open, BENEFIT_OF_DOUBT * ~rules.is_empty, -RULE_PENALTY)
        )
        scores = mixture.log_weights + prior + logit_weight * mixture.log_densities(logits).sum(-1)
        verdict = Verdict.of(
            scores, gaussian_scores(mixture, logits, self.selection.active.sum())[1], len(scores)
        )
        return verdict._replace(slice=jnp.where(is_open[verdict.slice], verdict.slice, -1))


def read(folder: Path, findings: Entry) -> tuple[Entry, dict[str, Any], dict[str, np.ndarray]]:
    """The findings, the metadata and the arrays."""
    metadata, arrays = _read_checkpoint(folder)
    for found in findings["slices"]:
        for keyword in found["keywords"]:
            keyword |= {"false_positives": None, "false_negatives": None}
        for term in found["rule_terms"]:
            term["text"] = term["concept"] if term["present"] else f"not {term['concept']}"
        has_rule = found["rule_label"] is not None or found["rule_terms"]
        found |= (
            {"kind": "rule"}
            if has_rule
            else {**no_rule(), "kind": "pattern", "error_rate": None, "error_rate_interval": None}
        )
        found |= {"misreadings": [], "metadata": [], "rule_errors_by_slice": None}
        found["num_labels"] = len(
            np.unique(arrays["outcome-labels"][arrays["outcome-assignment"] == found["rank"]])
        )
    added: Entry = {"concept_groups": None, "undeclared_groups": [], "metadata_tests": []}
    return findings | added | {"format_version": 2, "subjects": findings["rows"]}, metadata, arrays


def _read_checkpoint(folder: Path) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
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
