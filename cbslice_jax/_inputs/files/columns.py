"""Works out what each column of a table holds, from its name and the user's options."""

import dataclasses
import re
from collections.abc import Sequence
from typing import NamedTuple

from cbslice_jax._inputs.names import fold, match_names, tidy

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
OUTPUT_KINDS = ("logit", "prob", "score")
VECTOR_COLUMNS = {
    "embeddings": "embeddings",
    "probabilities": "probabilities",
    "probability": "probabilities",
}
VECTOR_KINDS = ("embeddings", "probabilities")
PREFIXED = re.compile(r"(logit|prob|score|true|meta)\s*:(.*)", re.IGNORECASE | re.DOTALL)
FRACTION = re.compile(r"[-−+]?\d*[.,]\d+(e[-+]?\d+)?", re.IGNORECASE)

Role = tuple[str, str | None]
"""A kind of column and its name, such as ("logit", "red"). A list of all concepts has no name."""


@dataclasses.dataclass(frozen=True)
class Naming:
    """The columns that options name. A pattern's * is the concept; without one, it names a list column.

    `vectors` has the patterns of embeddings and class probabilities. `audited` has the audited concepts'
    names, for a file that holds only annotations.
    """

    plain: dict[str, str] = dataclasses.field(default_factory=dict)
    patterns: dict[str, str] = dataclasses.field(default_factory=dict)
    meta: Sequence[str] = ()
    concept_names: list[str] | None = None
    vectors: dict[str, str] = dataclasses.field(default_factory=dict)
    audited: Sequence[str] = ()

    def role(self, column: str) -> Role | None:
        name = tidy(column)
        for kind, given in [*self.plain.items(), *self.vectors.items()]:
            if fold(given) == fold(name):
                return kind, None
        if any(_match(pattern, name) for pattern in self.meta if "*" not in pattern):
            return "meta", name
        if fold(name) in PLAIN_COLUMNS:
            return None if fold(name) in self.plain else (fold(name), None)
        # Of 'c*' and 'c*_true', the more particular one wins.
        for kind, pattern in sorted((self.patterns | self.vectors).items(), key=lambda each: -len(each[1])):
            if match := _match(pattern, name):
                return kind, match[1] if "*" in pattern else None
        if (match := PREFIXED.match(name)) and self._is_free(match[1].lower()):
            return match[1].lower(), tidy(match[2])
        for kind, key in CONCEPT_KEYS.items():
            if fold(name) == key and self._is_free(kind):
                return kind, None
        if any(_match(pattern, name) for pattern in self.meta):
            return "meta", name
        vector = VECTOR_COLUMNS.get(fold(name))
        return (vector, None) if vector and vector not in self.vectors else None

    def _is_free(self, kind: str) -> bool:
        """Whether no option has taken this kind of column, or the place of the model's outputs."""
        return kind == "meta" or not any((given == "true") == (kind == "true") for given in self.patterns)

    def check_found(self, header: Sequence[str]) -> None:
        options = [
            *self.plain.items(),
            *self.vectors.items(),
            *((OPTION_OF[k], v) for k, v in self.patterns.items()),
            *(("meta", v) for v in self.meta),
        ]
        for option, pattern in options:
            if not any(_match(pattern, tidy(name)) for name in header):
                raise ValueError(f"--{option} {pattern!r} matches nothing. There are {some(header)}.")


def _match(pattern: str, name: str) -> re.Match[str] | None:
    return re.fullmatch(
        "(.+)".join(map(re.escape, tidy(pattern).split("*"))), name, re.IGNORECASE | re.DOTALL
    )


def some(names: Sequence[str], most: int = 8) -> str:
    listed = ", ".join(f"{name!r:.40}" for name in names[:most])
    return f"{listed} and {len(names) - most:,} more" if len(names) > most else listed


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
        if role is not None and role[0] not in VECTOR_KINDS:
            kind, name = role
            places, key = (
                (found[kind], str(name))
                if kind in found
                else (plain, PLAIN_COLUMNS.get(kind, f"meta:{name}"))
            )
            if places.setdefault(key, index) != index:
                raise ValueError(f"the column {header[index]!r} appears twice: remove or rename one.")
    if len(kinds := [kind for kind in OUTPUT_KINDS if found[kind]]) > 1:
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
