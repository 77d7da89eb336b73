"""Writes api.md from the docstrings: python docs/build_api.py"""

import inspect
import textwrap
from pathlib import Path
from typing import Any

import cbslice_jax
from cbslice_jax import models, steps


def entry(name: str, value: Any) -> str:
    """A heading with the parameters' names, and the docstring."""
    parameters = []
    if callable(value) and not (inspect.isclass(value) and issubclass(value, int)):
        parameters = [each for each in inspect.signature(value).parameters.values() if each.name != "self"]
    shown = [
        each.name + "=…" * (each.default is not each.empty) for each in parameters if each.name[0] != "_"
    ]
    summary, _, rest = (inspect.getdoc(value) or "").partition("\n\n")
    call = f"({', '.join(shown)})" if callable(value) else ""
    return f"### `{name}{call}`\n\n{summary}\n" + f"\n{textwrap.indent(rest, '    ')}\n" * bool(rest)


def reference() -> str:
    parts = ["# API reference\n\nBuilt from the docstrings by `python docs/build_api.py`.\n"]
    for module in (cbslice_jax, steps, models):
        parts.append(f"## `{module.__name__}`\n")
        for name in module.__all__:
            if inspect.ismodule(value := getattr(module, name)):
                continue
            parts.append(entry(name, value))
            members = vars(value).items() if inspect.isclass(value) else ()
            parts += [
                entry(f"{name}.{part}", getattr(value, part))
                for part, member in members
                if part[0] != "_"
                and (inspect.isfunction(member) or isinstance(member, property | classmethod))
                and member.__doc__
            ]
    return "\n".join(parts)


if __name__ == "__main__":
    Path(__file__).with_name("api.md").write_text(reference(), encoding="utf-8")
