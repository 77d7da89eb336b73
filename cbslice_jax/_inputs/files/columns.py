"""Works out what each column of a table holds, from its name and the user's options."""

import dataclasses
import re
import shlex
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from cbslice_jax._inputs.names import fold, match_names, tidy
from cbslice_jax._inputs.values import ANNOTATION_WORDS

PLAIN_COLUMNS = {
    "label": "labels",
    "prediction": "predictions",
    "id": "ids",
    "subject": "subject",
    "image": "images",
    "text": "texts",
}
CONCEPT_KEYS = {
    "logit": "concept_logits",
    "prob": "concept_probs",
    "score": "concept_scores",
    "true": "concepts",
}
OPTION_OF = {"logit": "logits", "prob": "probs", "score": "scores", "true": "true"}
PREFIXED = re.compile(r"(logit|prob|score|true|meta)\s*:(.*)", re.IGNORECASE | re.DOTALL)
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
FRACTION = re.compile(r"[-−+]?\d*[.,]\d+(e[-+]?\d+)?", re.IGNORECASE)
LIST_START = re.compile(r"(tensor\(|array\()?\[|-?[\d.,]+[\s;|]+-?\d|-?\d+\.\d+,")

Role = tuple[str, str | None]
"""A kind of column and its name, such as ("logit", "red"). A list of all concepts has no name."""


@dataclasses.dataclass(frozen=True)
class Naming:
    """The columns that options name. A pattern's * is the concept; without one, it names a list column."""

    plain: dict[str, str] = dataclasses.field(default_factory=dict)
    patterns: dict[str, str] = dataclasses.field(default_factory=dict)
    meta: Sequence[str] = ()
    concept_names: list[str] | None = None

    def role(self, column: str) -> Role | None:
        name = tidy(column)
        for kind, given in self.plain.items():
            if fold(given) == fold(name):
                return kind, None
        if any(_match(pattern, name) for pattern in self.meta if "*" not in pattern):
            return "meta", name
        if fold(name) in PLAIN_COLUMNS:
            return None if fold(name) in self.plain else (fold(name), None)
        # Of 'c*' and 'c*_true', the more particular one wins.
        for kind, pattern in sorted(self.patterns.items(), key=lambda each: -len(each[1])):
            if match := _match(pattern, name):
                return kind, match[1] if "*" in pattern else None
        if (match := PREFIXED.match(name)) and self._is_free(match[1].lower()):
            return match[1].lower(), tidy(match[2])
        for kind, key in CONCEPT_KEYS.items():
            if fold(name) == key and self._is_free(kind):
                return kind, None
        return ("meta", name) if any(_match(pattern, name) for pattern in self.meta) else None

    def _is_free(self, kind: str) -> bool:
        """Whether no option has taken this kind of column, or the place of the model's outputs."""
        return kind == "meta" or not any((given == "true") == (kind == "true") for given in self.patterns)

    def check_found(self, header: Sequence[str]) -> None:
        options = [
            *self.plain.items(),
            *((OPTION_OF[k], v) for k, v in self.patterns.items()),
            *(("meta", v) for v in self.meta),
        ]
        for option, pattern in options:
            if not any(_match(pattern, tidy(name)) for name in header):
                raise ValueError(f"--{option} {pattern!r} matches nothing. There are {_some(header)}.")


def _match(pattern: str, name: str) -> re.Match[str] | None:
    return re.fullmatch(
        "(.+)".join(map(re.escape, tidy(pattern).split("*"))), name, re.IGNORECASE | re.DOTALL
    )


def _some(names: Sequence[str], most: int = 8) -> str:
    listed = ", ".join(f"{name!r:.40}" for name in names[:most])
    return f"{listed} and {len(names) - most:,} more" if len(names) > most else listed


def unused_note(names: Sequence[str]) -> str:
    return (
        f"Not used: {_some(names)}. To let rules use a column, "
        f"give --meta {shlex.quote(names[0][:40])} or name it "
        "meta:NAME; --subject, --id, --image and --text name others."
    )


class Layout(NamedTuple):
    """Where the known columns stand. `outputs` and `annotations` are in the order of `concept_names`."""

    plain: dict[str, int]
    kind: str | None
    concept_names: list[str]
    outputs: list[int]
    annotations: list[int]


def find_layout(header: Sequence[str], roles: Sequence[Role | None]) -> Layout:
    plain: dict[str, int] = {}
    found: dict[str, dict[str, int]] = {kind: {} for kind in CONCEPT_KEYS}
    for index, role in enumerate(roles):
        if role is not None:
            kind, name = role
            places, key = (
                (found[kind], str(name))
                if kind in found
                else (plain, PLAIN_COLUMNS.get(kind, f"meta:{name}"))
            )
            if places.setdefault(key, index) != index:
                raise ValueError(f"the column {header[index]!r} appears twice: remove or rename one.")
    if len(kinds := [kind for kind in ("logit", "prob", "score") if found[kind]]) > 1:
        raise ValueError(f"the table mixes {kinds[0]}: and {kinds[1]}: columns. Keep one kind.")
    own = kinds[0] if kinds else None
    names, annotated = list(found[own or "true"]), list(found["true"])
    pairs = match_names(names, annotated) if annotated else []
    unpaired = [
        f"{own}:{name} has no true:{name}" for name, pair in zip(names, pairs, strict=False) if pair is None
    ]
    unpaired += [
        f"true:{name} has no {own}:{name}" for place, name in enumerate(annotated) if place not in pairs
    ]
    if unpaired:
        raise ValueError(
            f"unpaired columns: {'; '.join(unpaired[:3])}. Give each concept both columns; "
            "a true: column may be left empty where the concept is not annotated."
        )
    annotations = [found["true"][annotated[pair]] for pair in pairs if pair is not None]
    return Layout(plain, own, names, list(found[own].values()) if own else [], annotations)


class Family(NamedTuple):
    """Columns that one pattern names, with the kind that their first rows' numbers suggest."""

    pattern: str
    columns: list[str]
    kind: str
    numbers: Float[np.ndarray, "rows concepts"]


def propose(samples: dict[str, list[str]], roles: Sequence[Role | None]) -> str:
    """The columns, and the options on which their names and first cells leave no doubt."""
    if any(FRACTION.fullmatch(name.strip()) or LIST_START.match(name) for name in samples):
        return f"The table seems to have no header: add one. Its first row holds {_some(list(samples))}."
    taken = {role[0] for role in roles if role}
    free = {name: samples[name] for name, role in zip(samples, roles, strict=False) if role is None}
    families = _families({name: cells for name, cells in free.items() if not CLASS_PAIR.fullmatch(name)})
    outputs = None if taken & {"logit", "prob", "score"} else _outputs_among(families)
    annotations = None if "true" in taken else _annotations_among(families, outputs)
    chosen = [family for family in (outputs, annotations) if family is not None]
    singles = {name: cells for name, cells in free.items() if not any(name in f.columns for f in families)}
    plain = {
        kind: name for kind in LIKELY_NAMES if kind not in taken and (name := _class_column(kind, singles))
    }
    # A pattern such as 'c*' must not also catch 'city'.
    naming = Naming(plain, {family.kind: family.pattern for family in chosen})
    kinds = {name: role[0] for name in samples if (role := naming.role(name))}
    options = plain | {
        OPTION_OF[family.kind]: family.pattern
        for family in chosen
        if {name for name, kind in kinds.items() if kind == family.kind} == set(family.columns)
    }
    listing = (
        "Name the columns with --label, --prediction, --true, and --logits, --probs or --scores. "
        f"There are {_some(list(samples), 40)}."
    )
    proposal = " ".join(f"--{option} {shlex.quote(value)}" for option, value in options.items())
    return f"{listing} These options seem to fit: {proposal}" if options else listing


def _patterns_of(name: str) -> set[str]:
    parts = re.split(r"(?<=[_.: -])|(?=[_.: -])|(?<=\D)(?=\d)", name)
    prefixes = {"".join(parts[:cut]) + "*" for cut in range(1, len(parts))}
    suffixes = {"*" + "".join(parts[cut:]) for cut in range(1, len(parts))}
    return (prefixes | suffixes | {re.sub(r"\d+", "*", name, count=1)}) - {name, "*"}


def _families(samples: dict[str, list[str]]) -> list[Family]:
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


def _class_column(kind: str, samples: dict[str, list[str]]) -> str | None:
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
