"""The findings as one HTML file that needs no network."""

import base64
import functools
import hashlib
from importlib import resources
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from cbslice_jax.auditing.findings import Findings
from cbslice_jax.io import text
from cbslice_jax.report import wording

if TYPE_CHECKING:
    import jinja2

MAIN_FAILURES = 5
LISTED_SLICES, LISTED_CLASSES = 300, 500
LONGEST_TEXT = 1000
MAP_WIDTH, MAP_HEIGHT, MAP_MARGIN = 900, 460, 24
GOLDEN_ANGLE = 137.508


class Island(NamedTuple):
    """One slice on the map: its dots as an SVG path, and where its number goes."""

    rank: int
    path: str
    x: float
    y: float


def _asset(name: str) -> str:
    return (resources.files(__package__) / "templates" / name).read_text(encoding="utf-8")


def _inert(value: Any) -> Any:
    return text.shorten(text.printable(value), LONGEST_TEXT) if type(value) is str else value


@functools.cache
def page_template() -> "jinja2.Template":
    import jinja2

    environment = jinja2.Environment(
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=_inert,
    )
    environment.filters |= {"percent": text.percent, "count": text.count, "colour": _colour}
    return environment.from_string(_asset("page.html"), globals={"wording": wording})


def render_page(findings: Findings, exhibits: Findings) -> str:
    """`exhibits` holds what only the page shows: the slices' `examples` and the `map` of the errors."""
    script, slices = _asset("page.js"), findings["slices"]
    examples = [example for group in exhibits["examples"] for example in group]
    listed = list(zip(slices, exhibits["examples"], strict=True))[:LISTED_SLICES]
    return page_template().render(
        findings=findings,
        slices=listed,
        main_failures=[(found, shown) for found, shown in listed if found["confirmed"]][:MAIN_FAILURES],
        errors_by_cause={
            cause: sum(found["size"] for found in slices if found["cause"] == cause)
            for cause in wording.CAUSE_TITLES
        },
        unreadable_images=sum(example.get("image", "") is None for example in examples),
        classes=findings["classes"][:LISTED_CLASSES],
        islands=_islands(exhibits["map"]),
        map_size=(MAP_WIDTH, MAP_HEIGHT),
        loss_line=_line(findings["diagnostics"]["losses"]),
        style=_asset("page.css"),
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )


def _colour(rank: int) -> str:
    return (
        "#9aa1ab"
        if rank < 0
        else f"oklch({(54, 60, 48)[rank % 3]}% 0.14 {(255 + rank * GOLDEN_ANGLE) % 360:.0f})"
    )


def _islands(points: list[list[float]]) -> list[Island]:
    table = np.reshape(points, (-1, 3))
    places = MAP_MARGIN + table[:, :2] * (np.array([MAP_WIDTH, MAP_HEIGHT]) - 2 * MAP_MARGIN)
    islands = []
    for rank in np.unique(table[:, 2]):
        dots = places[table[:, 2] == rank]
        path = "".join(f"M{x:.0f} {y:.0f}h0" for x, y in dots.tolist())
        islands.append(Island(int(rank), path, *dots.mean(axis=0).round().tolist()))
    return islands


def _line(values: list[float]) -> str:
    """Points of a polyline in a box of 300 by 80."""
    if len(values) < 2:
        return ""
    low, span = min(values), (max(values) - min(values)) or 1
    return " ".join(
        f"{300 * i / (len(values) - 1):.1f},{76 - 72 * (v - low) / span:.1f}" for i, v in enumerate(values)
    )
