"""Writes tables into the speed page."""

import itertools
import re
from collections.abc import Iterable
from pathlib import Path

from benchmarks.timing import Cells

PAGE = Path(__file__).parents[1] / "docs" / "speed.md"


def refresh(page: Path, name: str, header: Cells, rows: Iterable[Cells]) -> None:
    """Prints a table as it is measured, and puts it between `<!-- name -->` and `<!-- end -->`."""
    lines = []
    for cells in itertools.chain([header, ("---",) * len(header)], rows):
        lines.append(f"| {' | '.join(cells)} |")
        print(lines[-1], flush=True)
    block = re.compile(rf"(?<=<!-- {name} -->\n).*?(?=<!-- end -->)", re.DOTALL)
    table = "\n{}\n\n".format("\n".join(lines))
    text = block.sub(lambda _: table, page.read_text(encoding="utf-8"), count=1)
    page.write_text(text, encoding="utf-8")
