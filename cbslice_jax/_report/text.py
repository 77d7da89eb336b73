"""Keeps users' names and texts inert, and formats numbers."""

import re

# Control codes, line separators, lone surrogates, and the marks that reorder text on screen.
_UNSAFE = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_PLAIN_NUMBER = re.compile(r"-?\d+(\.\d+)?")


def printable(text: str) -> str:
    """The text on one line, with anything that a terminal would obey spelled out."""
    return _UNSAFE.sub(lambda match: ascii(match[0])[1:-1], text)


def spreadsheet_safe(text: str) -> str:
    """A spreadsheet would run a cell that starts like a formula; an apostrophe keeps it text."""
    text = printable(text)
    is_formula = text.lstrip().startswith(("=", "+", "-", "@")) and not _PLAIN_NUMBER.fullmatch(text)
    return f"'{text}" if is_formula else text


def shorten(text: str, length: int) -> str:
    return text if len(text) <= length else text[: length - 1] + "…"


def percent(share: float | None) -> str:
    """Never rounds to 0% or 100% what is not."""
    if share is None:
        return "an unknown share"
    if 0 < share < 0.001 or 0.999 < share < 1:
        return "<0.1%" if share < 0.5 else ">99.9%"
    return f"{share:.1%}" if 0 < share < 0.0995 or 0.99 < share < 1 else f"{share:.0%}"


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 'es' if noun.endswith('s') else 's'}"


def listing(items: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))
