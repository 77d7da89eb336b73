"""Writes an experiment's JSON, Markdown and plot, and refreshes its tables in the docs."""

import re
from argparse import Namespace
from collections.abc import Sequence

import pandas as pd
from matplotlib.figure import Figure


def markdown(table: pd.DataFrame) -> str:
    """A table with its index as the first column. Floats get two decimals."""
    table = (
        table.reset_index()
        .astype(object)
        .fillna("")
        .map(lambda cell: f"{cell:.2f}" if isinstance(cell, float) else str(cell))
    )
    rows = [table.columns, ["---"] * table.shape[1], *table.to_numpy()]
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def publish(
    args: Namespace,
    name: str,
    scores: pd.DataFrame,
    tables: Sequence[pd.DataFrame],
    figure: Figure | None = None,
    details: Sequence[pd.DataFrame] = (),
) -> None:
    """Saves tables and `details`. In the docs, the tables go between `<!-- name -->` and `<!-- end -->`."""
    text, whole = ("\n\n".join(map(markdown, each)) + "\n" for each in (tables, [*tables, *details]))
    args.results.mkdir(parents=True, exist_ok=True)
    scores.to_json(args.results / f"{name}.json", orient="split", index=False, double_precision=3)
    (args.results / f"{name}.md").write_text(whole, encoding="utf-8")
    if figure:
        figure.savefig(args.results / f"{name}.png", dpi=90)
    if args.docs.exists():
        block = re.compile(rf"(?<=<!-- {re.escape(name)} -->\n).*?(?=<!-- end -->)", re.DOTALL)
        page = block.sub(lambda _: f"\n{text}\n", args.docs.read_text(encoding="utf-8"), count=1)
        args.docs.write_text(page, encoding="utf-8")
    print(text)
