"""Compares the names of concepts and classes as people read them."""

import unicodedata
from collections import Counter
from collections.abc import Sequence


def tidy(text: object) -> str:
    """Text without the differences that nobody can see: outer spaces, NULs and the encoding of accents."""
    return unicodedata.normalize("NFC", str(text)).replace("\xa0", " ").replace("\0", "").strip()


def fold(text: str) -> str:
    """What is left of a name whatever its letter case or width."""
    return unicodedata.normalize("NFKC", text).casefold().strip()


def match_names(wanted: Sequence[str], offered: Sequence[str]) -> list[int | None]:
    """Where each wanted name stands among those offered. Letter case counts only to tell two apart."""
    exact = {name: index for index, name in enumerate(offered)}
    spellings = Counter(map(fold, offered))
    loose = {fold(name): index for name, index in exact.items() if spellings[fold(name)] == 1}
    return [exact.get(name, loose.get(fold(name))) for name in wanted]


def concept_order(wanted: Sequence[str], offered: Sequence[str], source: str) -> list[int]:
    """The column of `source` that holds each wanted concept."""
    columns = match_names(wanted, offered)
    missing = [name for name, column in zip(wanted, columns, strict=True) if column is None]
    if missing:
        raise ValueError(
            f"{source} lacks {len(missing)} of the {len(wanted)} concepts, such as {missing[0]!r}. "
            "Concepts are matched by name: add or rename them."
        )
    return [column for column in columns if column is not None]
