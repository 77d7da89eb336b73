"""What `repair` gains and costs on each case, cross-validated."""

from collections.abc import Sequence

import jax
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
        "Verdict": found["verdict"],
        **{f"Slices {verdict}": str(verdicts.count(verdict)) for verdict in ("better", "worse")},
    }


def main(argv: Sequence[str] | None = None) -> None:
    parser = command.table_parser(__doc__, seeds=1, baselines=False)
    parser.add_argument("cases", type=command.case_folder, help="a folder of .npz cases")
    args = parser.parse_args(argv)
    table = pd.DataFrame({name: outcome(case) for name, case in args.cases.items()}).T.rename_axis("Case")
    publish(args, "repairs", table.reset_index(), [table])


if __name__ == "__main__":
    main()
