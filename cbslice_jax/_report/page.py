"""The findings as one HTML file that needs no network."""

import base64
import functools
import hashlib
import html
from importlib import resources
from typing import Any, NamedTuple

import numpy as np
lazy import jinja2

from cbslice_jax._report import advice, keywords, text, wording
from cbslice_jax._report.findings import Entry
from cbslice_jax._report.storage.assignments import rows_csv
from cbslice_jax._report.storage.saved import Contents
from cbslice_jax._report.titles import titles

MAIN_FAILURES = 5
LISTED_SLICES, LISTED_CLASSES, LISTED_SUSPECTS = 300, 500, 500
LONGEST_TEXT = 1000
LISTED_ROWS, LISTED_BYTES = 40_000, 2 * 10**6
MAP_WIDTH, MAP_HEIGHT, MAP_MARGIN = 900, 460, 24
GOLDEN_ANGLE = 137.508


class Island(NamedTuple):
    """One slice on the map: its dots as an SVG path, and where its number goes."""

    rank: int
    path: str
    x: float
    y: float
    width: float


def _asset(name: str) -> str:
    return (resources.files(__package__) / "templates" / name).read_text(encoding="utf-8")


def _inert(value: Any) -> Any:
    return text.shorten(text.printable(value), LONGEST_TEXT) if type(value) is str else value


@functools.cache
def template(name: str) -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.FunctionLoader(_asset),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=_inert,
    )
    environment.filters |= {
        "percent": text.percent,
        "count": text.count,
        "colour": _colour,
        "width": "{:.1%}".format,
    }
    environment.globals |= {"wording": wording, "causes": advice}
    environment.get_template("base.html")
    return environment.get_template(name)


def render(name: str, scripts: list[str], **values: Any) -> str:
    script = "\n".join(map(_asset, scripts))
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    return template(name).render(style=_asset("page.css"), script=script, script_hash=digest, **values)


def framed(page: str, title: str) -> str:
    """For a notebook: a frame keeps the page's styles and script apart from its own."""
    return (
        f'<iframe sandbox="allow-scripts allow-downloads" title="{title}" '
        'style="width:100%;height:720px;border:0" '
        f'srcdoc="{html.escape(page)}"></iframe>'
    )


def render_page(contents: Contents) -> str:
    findings, exhibits, record = contents[:3]
    slices, names, errors = findings["slices"], findings["class_names"], np.flatnonzero(record.is_error)
    ranks, labels = record.assignment[errors], record.labels[errors]
    listed: list[Entry] = [
        dict(found)
        | {"examples": examples, "title": title, "concepts": keywords.lines(found, findings)}
        | _members(contents, errors, ranks == found["rank"], min(len(slices), LISTED_SLICES))
        for found, title, examples in zip(
            slices[:LISTED_SLICES], titles(slices), exhibits["examples"], strict=False
        )
    ]
    confirmed = [found for found in listed if found["confirmed"]]
    main = [found for found in confirmed if found["size"]][:MAIN_FAILURES] or confirmed[:1]
    return render(
        "page.html",
        ["rows.js", "page.js"],
        findings=findings,
        slices=listed,
        main_failures=main,
        other_failures=[found for found in confirmed if found["rank"] not in {each["rank"] for each in main}],
        errors_by_cause={
            cause: sum(each["size"] for each in slices if each["cause"] == cause) for cause in advice.TITLES
        },
        repaired=sum(
            round(each["size"] * max(each["repaired"] or 0, each["repaired_by_culprits"] or 0))
            for each in slices
            if each["cause"] == "concepts"
        ),
        unreadable_images=sum(
            each.get("image", "") is None for group in exhibits["examples"] for each in group
        ),
        classes=findings["classes"][:LISTED_CLASSES],
        class_errors=zip(names, np.bincount(labels, minlength=len(names)).tolist(), strict=True),
        slices_of_class=_commonest(names, labels, ranks),
        mistaken_for=_commonest(names, labels, record.predictions[errors]),
        suspects=_suspects(contents),
        islands=_islands(exhibits["map"]),
        map_size=(MAP_WIDTH, MAP_HEIGHT),
        loss_line=_line(findings["diagnostics"]["losses"]),
    )


def _commonest(names: list[str], labels: np.ndarray, values: np.ndarray) -> dict[str, list[tuple[int, int]]]:
    """For each class, the values that its rows have and how many have each, commonest first."""
    found: dict[str, list[tuple[int, int]]] = {}
    span = np.int64(values.max(initial=0) + 2)
    pairs, counts = np.unique(labels * span + values + 1, return_counts=True)
    for place in np.argsort(-counts, kind="stable"):
        label, value = divmod(int(pairs[place]), int(span))
        found.setdefault(names[label], []).append((value - 1, int(counts[place])))
    return found


def _members(contents: Contents, errors: np.ndarray, is_own: np.ndarray, slices: int) -> Entry:
    """A slice's classes, and as many lines of its rows as the page has room for, surest first."""
    record, places = contents.record, np.flatnonzero(is_own)
    classes = np.union1d(record.labels[errors[places]], record.predictions[errors[places]])
    places = places[np.argsort(-record.confidence[errors[places]], kind="stable")[: LISTED_ROWS // slices]]
    lines = rows_csv(record, errors[places]).split("\n")[:-1]
    fits = (
        np.cumsum([len(line.encode()) for line in lines]) <= LISTED_BYTES // slices
    ) & np.logical_and.accumulate([len(line) <= LONGEST_TEXT for line in lines])
    return {"classes": classes.tolist(), "lines": lines[: fits.sum()]}


def _suspects(contents: Contents) -> list[tuple[str, str, str]]:
    """The id, label and prediction of the first rows with a suspect label."""
    record, names = contents.record, contents.findings["class_names"]
    return [
        (
            f"row {row}" if record.ids is None else str(record.ids[row]),
            names[record.labels[row]],
            names[record.predictions[row]],
        )
        for row in contents.findings["suspect_labels"][:LISTED_SUSPECTS]
    ]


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
        x, y = dots.mean(axis=0).round().tolist()
        islands.append(Island(int(rank), path, x, y, float(np.ptp(dots[:, 0]))))
    return islands


def _line(values: list[float]) -> str:
    """Points of a polyline in a box of 300 by 80."""
    if len(values) < 2:
        return ""
    low, span = min(values), (max(values) - min(values)) or 1
    return " ".join(
        f"{300 * i / (len(values) - 1):.1f},{76 - 72 * (v - low) / span:.1f}" for i, v in enumerate(values)
    )
