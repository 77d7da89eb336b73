"""Works out what each column of a table holds, from its name and the user's options."""

import dataclasses
import re
import shlex
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from cbslice_jax.auditing.values import ANNOTATION_WORDS
from cbslice_jax.names import fold, match_names, tidy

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
    "label": re.compile(r".*(label|target|truth).*|y|y_?true|gt|class(_?(id|name))?|true_?(class|y)"),
}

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


def _some(names: Sequence[str]) -> str:
    return ", ".join(f"{name!r:.40}" for name in names[:8]) + f" and {len(names) - 8:,} more" * (
        len(names) > 8
    )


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


def propose(samples: dict[str, list[str]], roles: Sequence[Role | None]) -> str:
    """The options that seem to fit the columns that are not understood, from their names and first cells."""
    taken = {OPTION_OF.get(role[0], role[0]) for role in roles if role}
    taken |= {"logits", "probs", "scores"} if taken & {"logits", "probs", "scores"} else set()
    free = [name for name, role in zip(samples, roles, strict=False) if role is None]
    families: dict[str, list[str]] = defaultdict(list)
    for name in free:
        if re.match(r"(tensor\()?\[|-?[\d.]+\s+-?\d", "".join(samples[name][:1])):
            families[name] += [name] * 2
        parts = re.split(r"(?<=[_.: -])|(?=[_.: -])|(?<=\D)(?=\d)", name)
        if (numbered := re.sub(r"\d+", "*", name, count=1)) != name and "*" not in (
            numbered[0],
            numbered[-1],
        ):
            families[numbered].append(name)
        for cut in range(1, len(parts)):
            families["".join(parts[:cut]) + "*"].append(name)
            families["*" + "".join(parts[cut:])].append(name)
    options: dict[str, str] = {}
    used: set[str] = set()
    # The second pass finds 'c*' once 'c*_true' has taken its columns.
    for pattern, family in 2 * sorted(families.items(), key=lambda each: (-len(each[1]), -len(each[0]))):
        names = [name for name in family if name not in used]
        kinds = {_kind_of(samples[name], pattern) for name in names}
        kind = "logits" if kinds == {"logits", "probs"} else kinds.pop() if len(kinds) == 1 else None
        has_outputs = kind != "true" and options.keys() & {"logits", "probs", "scores"}
        if len(names) > 1 and kind and kind not in taken | options.keys() and not has_outputs:
            options[kind], used = pattern, used | set(names)
    for kind, likely in LIKELY_NAMES.items():
        if kind not in taken and (
            found := next((n for n in free if n not in used and likely.fullmatch(fold(n))), None)
        ):
            options[kind], used = found, used | {found}
    if not options:
        return (
            "Name them with --label, --prediction, --true, and --logits, --probs or --scores. "
            f"There are {_some(list(samples))}."
        )
    return "These options seem to fit: " + " ".join(
        f"--{kind} {shlex.quote(value)}" for kind, value in options.items()
    )


def _kind_of(cells: list[str], pattern: str) -> str | None:
    words = re.findall(r"[^\s,;\[\]()]+", fold(" ".join(cells)).replace("tensor", ""))
    try:
        numbers = {float(ANNOTATION_WORDS.get(word, word)) for word in words if word not in ("nan", "none")}
    except ValueError:
        return None
    if numbers <= {0, 1, -1}:
        return "true"
    if all(number.is_integer() for number in numbers):
        return None
    if re.search("score|sim|margin", fold(pattern)):
        return "scores"
    return "probs" if all(0 <= number <= 1 for number in numbers) else "logits"
