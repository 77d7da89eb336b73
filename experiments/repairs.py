"""What `repair` gains and costs on each case, cross-validated."""

from collections.abc import Sequence

import jax
import numpy as np
import pandas as pd

import cbslice_jax as cb
from experiments import command
from experiments.case import Case
from experiments.publishing import publish


def outcome(case: Case) -> dict[str, str]:
    rows = case.outputs
    repaired = cb.repair(jax.random.key(0), rows.head, rows.concept_logits, rows.concepts, rows.labels)
    found = repaired.comparison.to_dict()
    verdicts = [each["verdict"] for each in found["slices"]]
    return {
        "Accuracy": f"{found['accuracy_before']:.1%} → {found['accuracy_after']:.1%}",
        "Weight": "unchanged" if found["repair"]["weight"] is None else f"{found['repair']['weight']:g}",
        "Verdict": found["verdict"],
        **{f"Slices {verdict}": str(verdicts.count(verdict)) for verdict in ("better", "worse")},
        "Known groups' errors in the other half": on_other_half(case),
    }


def on_other_half(case: Case) -> str:
    """Repaired on a random half of the rows."""
    rows, groups = case.outputs, case.groups
    fitted = np.random.default_rng(0).random(len(groups)) < 0.5
    arrays = (each[fitted] for each in (rows.concept_logits, rows.concepts, rows.labels))
    head = cb.repair(jax.random.key(0), rows.head, *arrays).head
    errors, new = (
        np.asarray(cb.class_logits(head, rows.concept_logits)).argmax(1) != rows.labels,
        ~fitted & (groups >= 0),
    )
    return f"{rows.errors[new].mean():.0%} → {errors[new].mean():.0%}"


def main(argv: Sequence[str] | None = None) -> None:
    parser = command.table_parser(__doc__, seeds=1, baselines=False)
    parser.add_argument("cases", type=command.case_folder, help="a folder of .npz cases")
    args = parser.parse_args(argv)
    table = pd.DataFrame({name: outcome(case) for name, case in args.cases.items()}).T.rename_axis("Case")
    publish(args, "repairs", table.reset_index(), [table])


if __name__ == "__main__":
    main()
