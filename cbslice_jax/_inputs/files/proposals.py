"""Proposes options for the columns that have no role, from their names and first cells."""

import re
import shlex
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from cbslice_jax._inputs.files.columns import FRACTION, OPTION_OF, OUTPUT_KINDS, Naming, Role, some
from cbslice_jax._inputs.names import fold
from cbslice_jax._inputs.values import ANNOTATION_WORDS

LIKELY_NAMES = {
    "prediction": re.compile(r".*pred.*|y_?hat|output"),
    "label": re.compile(
        r"(?!.*pred)(.*(label|target|truth).*|y|y_?true|gt|class(_?(id|name))?|true_?(class|y))"
    ),
}
CLASS_PAIR = re.compile(r"y_?(true|pred|hat)|(true|pred\w*)_(label|class)", re.IGNORECASE)
SAYS_ANNOTATION = re.compile(r"true|truth|annot|attr|label|target|gold|(?<![a-z])gt(?![a-z])")
SAYS_OUTPUT = re.compile(r"logit|prob|score|sim|margin|pred|hat|hard|bin|thresh|output|model")
SAYS_NO_CONCEPT = re.compile(r"emb|feat|class|pixel|box|onehot|one_hot")
SAYS_EMBEDDING = re.compile(r"(?<![a-z])(emb|feat|hidden|latent|vec)")
SAYS_PROBABILITY = re.compile(r"prob|score|pred|y_?hat")
LIST_START = re.compile(r"(tensor\(|array\()?\[|-?[\d.,]+[\s;|]+-?\d|-?\d+\.\d+,")

Samples = dict[str, list[str]]
"""Each column's first cells, as text."""


class Family(NamedTuple):
    """Columns that one pattern names, with the kind that their first rows' numbers suggest."""

    pattern: str
    columns: list[str]
    kind: str
    numbers: Float[np.ndarray, "rows concepts"]


def propose(samples: Samples, roles: Sequence[Role | None]) -> str:
    """The columns, and the options on which their names and first cells leave no doubt."""
    if any(FRACTION.fullmatch(name.strip()) or LIST_START.match(name) for name in samples):
        return f"The table seems to have no header: add one. Its first row holds {some(list(samples))}."
    listing = (
        "Name the columns with --label, and --prediction or --probabilities; any concepts with --true, "
        f"and --logits, --probs or --scores. There are {some(list(samples), 40)}."
    )
    return listing + _as_advice(_fitting_options(*_free(samples, roles)))


def unused_note(names: Sequence[str], advice: str = "") -> str:
    return (
        f"Not used: {some(names)}. To let rules use a column, "
        f"give --meta {shlex.quote(names[0][:40])} or name it "
        f"meta:NAME; --subject, --id, --image and --text name others.{advice}"
    )


def advice_on_columns(free: Samples, taken: set[str]) -> str:
    """What to say of unused columns that look like a model's outputs, if there are any."""
    if options := _fitting_options(free, taken | set(LIKELY_NAMES)):
        return f" Some look like a model's outputs, embeddings or annotations.{_as_advice(options)}"
    if taken & set(OUTPUT_KINDS):
        return ""
    return advice_on_arrays([family.pattern for family in _families(free) if family.kind != "true"])


def advice_on_arrays(names: Sequence[str]) -> str:
    if not names:
        return ""
    embeddings = [name for name in names if _says(SAYS_EMBEDDING, name)]
    return (
        f" {some(names)} may hold concept outputs or embeddings: "
        "name them with --logits, --probs, --scores, --probabilities or --embeddings."
        + _as_advice({"embeddings": embeddings[0]} if len(embeddings) == 1 else {})
    )


def _as_advice(options: dict[str, str]) -> str:
    proposal = " ".join(f"--{option} {shlex.quote(value)}" for option, value in options.items())
    return f" These options seem to fit: {proposal}" if options else ""


def _free(samples: Samples, roles: Sequence[Role | None]) -> tuple[Samples, set[str]]:
    """The columns that have no role, and the kinds that others have taken."""
    free = {name: samples[name] for name, role in zip(samples, roles, strict=False) if role is None}
    return free, {role[0] for role in roles if role}


def _fitting_options(free: Samples, taken: set[str]) -> dict[str, str]:
    embeddings = _embeddings_among(free)
    in_embeddings = {name for names in embeddings.values() for name in names}
    rest = {name: cells for name, cells in free.items() if name not in in_embeddings}
    families = _families({name: cells for name, cells in rest.items() if not CLASS_PAIR.fullmatch(name)})
    outputs = None if taken & set(OUTPUT_KINDS) else _outputs_among(families)
    annotations = None if "true" in taken else _annotations_among(families, outputs)
    if outputs and annotations is None and "true" not in taken and _sums_to_one(outputs):
        outputs = None if "probabilities" in taken else outputs._replace(kind="probabilities")
    chosen = {family.kind: (family.pattern, family.columns) for family in (outputs, annotations) if family}
    if len(embeddings) == 1 and "embeddings" not in taken:
        chosen["embeddings"] = next(iter(embeddings.items()))
    singles = {name: cells for name, cells in rest.items() if not any(name in f.columns for f in families)}
    plain = {
        kind: name for kind in LIKELY_NAMES if kind not in taken and (name := _class_column(kind, singles))
    }
    has_prediction = {"prediction", "probabilities"} & {*taken, *plain, *chosen}
    if not has_prediction and (name := _probability_column(singles)):
        plain["probabilities"] = name
    # A pattern such as 'c*' must not also catch 'city'.
    naming = Naming(plain, {kind: pattern for kind, (pattern, _) in chosen.items()})
    kinds = {name: role[0] for name in free if (role := naming.role(name))}
    return plain | {
        OPTION_OF.get(kind, kind): pattern
        for kind, (pattern, columns) in chosen.items()
        if {name for name in kinds if kinds[name] == kind} == set(columns)
    }


def _embeddings_among(samples: Samples) -> dict[str, list[str]]:
    """The columns of each list, or numbered set, of numbers that is named like an embedding."""
    found: dict[str, list[str]] = defaultdict(list)
    for name, cells in samples.items():
        if _says(SAYS_EMBEDDING, name) and any(map(_is_score_or_list, cells)):
            is_list = any(map(LIST_START.match, cells))
            found[name if is_list else re.sub(r"\d+(?=\D*$)", "*", name)].append(name)
    return {
        pattern: [name for name in samples if re.sub(r"\d+(?=\D*$)", "*", name) == pattern] or names
        for pattern, names in found.items()
        if len(names) > 1 or any(map(LIST_START.match, samples[names[0]]))
    }


def _sums_to_one(family: Family) -> bool:
    return family.kind == "prob" and np.allclose(family.numbers.sum(axis=1), 1, atol=0.02)


def _probability_column(samples: Samples) -> str | None:
    """The only column that is named like a prediction or a probability, and holds fractions in [0, 1]."""
    likely = [
        name
        for name, cells in samples.items()
        if _says(SAYS_PROBABILITY, name)
        and (numbers := _numbers_of(cells)) is not None
        and _kind_of(numbers, "") == "prob"
    ]
    return likely[0] if len(likely) == 1 else None


def _patterns_of(name: str) -> set[str]:
    parts = re.split(r"(?<=[_.: -])|(?=[_.: -])|(?<=\D)(?=\d)", name)
    prefixes = {"".join(parts[:cut]) + "*" for cut in range(1, len(parts))}
    suffixes = {"*" + "".join(parts[cut:]) for cut in range(1, len(parts))}
    return (prefixes | suffixes | {re.sub(r"\d+", "*", name, count=1)}) - {name, "*"}


def _families(samples: Samples) -> list[Family]:
    """Each list column, and the largest sets of columns that are alike in name and in kind."""
    families: list[Family] = []
    members: dict[str, list[str]] = defaultdict(list)
    numbers = {name: found for name, cells in samples.items() if (found := _numbers_of(cells)) is not None}
    for name in numbers:
        if numbers[name].shape[1] == 1:
            for pattern in sorted(_patterns_of(name)):
                members[pattern].append(name)
        elif kind := _kind_of(numbers[name], name):
            families.append(Family(name, [name], kind, numbers[name]))
    used: set[str] = set()
    by_size = sorted(members, key=lambda pattern: (-len(members[pattern]), -len(pattern)))
    # The second pass finds 'c*' once 'c*_true' has taken its columns.
    for pattern in [*by_size, *by_size]:
        names = [name for name in members[pattern] if name not in used]
        kinds = {_kind_of(numbers[name], pattern) for name in names}
        # In c0_gt and c0_hard, the part that the pattern leaves out tells two families apart.
        hints = {(_says(SAYS_ANNOTATION, name), _says(SAYS_OUTPUT, name)) for name in names}
        is_uniform = len(hints) == 1 or _says(SAYS_ANNOTATION, pattern) or _says(SAYS_OUTPUT, pattern)
        if len(names) > 1 and is_uniform and len(kinds) == 1 and (kind := kinds.pop()):
            families.append(Family(pattern, names, kind, np.hstack([numbers[name] for name in names])))
            used.update(names)
    return families


def _says(words: re.Pattern[str], name: str) -> bool:
    return words.search(fold(name)) is not None


def _numbers_of(cells: list[str]) -> Float[np.ndarray, "rows items"] | None:
    # Commas are decimal marks where no cell has a point and they cannot be a list's separators.
    decimal_commas = not any("." in cell for cell in cells) and all(
        FRACTION.fullmatch(cell) or "," not in cell or re.search(r";|\d \S", cell) for cell in cells
    )
    rows = []
    for cell in map(fold, cells):
        bare = re.sub(r"^(tensor|array)|np\.\w+\(", "", cell.replace(",", ".") if decimal_commas else cell)
        rows.append(re.findall(r"[^\s,;|\[\]()]+", bare) or [""])
    try:
        return np.array([[float(ANNOTATION_WORDS.get(word, word)) for word in row] for row in rows])
    except ValueError:
        return None


def _kind_of(numbers: Float[np.ndarray, "rows items"], pattern: str) -> str | None:
    known = numbers[~np.isnan(numbers)]
    if np.isin(known, (0, 1, -1)).all():
        return "true"
    if (known == known.round()).all():
        return None
    if re.search("score|sim|margin", fold(pattern)):
        return "score"
    if ((known >= 0) & (known <= 1)).all():
        return "prob"
    # Numbers on one side of zero may be measurements, or the logarithms of probabilities.
    return "logit" if known.min() < 0 < known.max() or "logit" in fold(pattern) else None


def _outputs_among(families: list[Family]) -> Family | None:
    possible = [
        family
        for family in families
        if family.kind != "true"
        and not _says(SAYS_NO_CONCEPT, family.pattern)
        and (_says(SAYS_OUTPUT, family.pattern) or not _says(SAYS_ANNOTATION, family.pattern))
    ]
    likely = [family for family in possible if _says(SAYS_OUTPUT, family.pattern)] or possible
    return likely[0] if len(likely) == 1 else None


def _annotations_among(families: list[Family], outputs: Family | None) -> Family | None:
    """Zeros and ones are annotations only if their name says so, and they do not just repeat the outputs."""
    likely = [
        family
        for family in families
        if family.kind == "true"
        and _says(SAYS_ANNOTATION, family.pattern)
        and not _says(SAYS_OUTPUT, family.pattern)
        and not _says(SAYS_NO_CONCEPT, family.pattern)
    ]
    if outputs is not None:
        hard = outputs.numbers > (0.5 if outputs.kind == "prob" else 0)
        likely = [
            family
            for family in likely
            if family.numbers.shape == hard.shape and not np.array_equal(family.numbers > 0, hard)
        ]
    return likely[0] if len(likely) == 1 else None


def _class_column(kind: str, samples: Samples) -> str | None:
    """The only column that is named like a label or a prediction, and holds no scores or lists."""
    likely = [
        name
        for name, cells in samples.items()
        if LIKELY_NAMES[kind].fullmatch(fold(name)) and not any(map(_is_score_or_list, cells))
    ]
    return likely[0] if len(likely) == 1 else None


def _is_score_or_list(cell: str) -> bool:
    is_score = FRACTION.fullmatch(cell) and not float(cell.replace(",", ".").replace("−", "-")).is_integer()
    return bool(is_score or LIST_START.match(cell))
