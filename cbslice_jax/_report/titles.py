"""A title for each slice, which says what sets it apart from the others."""

import re
from collections import Counter
from collections.abc import Sequence

from cbslice_jax._report.findings import SliceFindings


def titles(slices: Sequence[SliceFindings]) -> list[str]:
    """A rule's title is its text. Patterns that would share a title each add what the others lack."""
    first = [found["rule"] or _title(found) for found in slices]
    alike = [title.removeprefix("mostly ") for title in first]
    named = list(first)
    for place, found in enumerate(slices):
        twins = [other for other, title in zip(slices, alike, strict=True) if title == alike[place]]
        if len(twins) > 1 and not found["rule"]:
            shared = Counter(mark for twin in twins for mark in _marks(twin))
            own = [mark for mark in _marks(found) if shared[mark] == 1 and mark not in first[place]]
            named[place] = ", ".join([first[place], *own[:1]])
            named[place] = re.sub(r"( scores (?:high|low)), where ", r"\1 and ", named[place])
    # Where nothing that can be put in words tells two apart, the title says so.
    seen: Counter[str] = Counter()
    for place, title in enumerate(named):
        seen[title.removeprefix("mostly ")] += 1
        if (number := seen[title.removeprefix("mostly ")]) > 1:
            named[place] = f"{title}, in another way ({number})"
    return named


def _title(found: SliceFindings) -> str:
    """Whatever most of a pattern's members have in common."""
    metadata = [f"with {each['text']}" for each in found["metadata"]]
    if found["words"]:
        return ", ".join([*(f"“{each}”" for each in found["words"][:2]), *metadata[:1]])
    if misread := _shared_misreading(found):
        return ", ".join([misread, *metadata[:1]])
    main, size = found["confusions"][0], found["size"]
    if 2 * main["size"] > size:
        shared = f"{main['label']} predicted as {main['prediction']}"
        shared = shared if main["size"] >= 0.9 * size else f"mostly {shared}"
    elif found["num_labels"] == 1:
        shared = f"a pattern in {found['label']}"
    else:
        shared = f"a pattern across {found['num_labels']} classes"
    return ", ".join([shared, *(metadata + _readings(found))[:1]])


def _readings(found: SliceFindings) -> list[str]:
    return [f"where {k['concept']} scores {'high' if k['predicted'] else 'low'}" for k in found["keywords"]]


def _marks(found: SliceFindings) -> list[str]:
    """Everything that could tell a pattern from a like one, best first."""
    marks = [f"“{each}”" for each in found["words"]]
    marks += [f"with {each['text']}" for each in found["metadata"]]
    marks += _readings(found)
    marks += [f"often {each['label']} predicted as {each['prediction']}" for each in found["confusions"]]
    return list(dict.fromkeys(marks))


def _shared_misreading(found: SliceFindings) -> str | None:
    """What is misread in most members: one swap, two with a side in common, or a keyword."""
    swaps = found["misreadings"]
    for chosen in (swaps[:1], swaps[:2]):
        sides = [list(dict.fromkeys(each[side] for each in chosen)) for side in ("concept", "read_as")]
        if sum(each["share"] for each in chosen) > 0.5 and min(map(len, sides)) == 1:
            return " read as ".join(" or ".join(names) for names in sides)
    for keyword in found["keywords"][:1]:
        for kind, verb in (("false_negatives", "missed"), ("false_positives", "seen where it is absent")):
            if (keyword[kind] or 0) > 0.5 and found["num_labels"] > 2:
                return f"{keyword['concept']} {verb}"
    return None
