"""Runs the examples in the docs and in the docstrings."""

import doctest
import importlib
import pkgutil
import re
from pathlib import Path

import pytest

import cbslice_jax.core

ROOT = Path(__file__).parents[1]
EXAMPLES = {
    page.name: blocks
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    if (blocks := re.findall(r"^```python\n(.*?)^```", page.read_text(encoding="utf-8"), re.M | re.S))
}


@pytest.mark.parametrize("page", EXAMPLES)
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "__main__"}
    for block in EXAMPLES[page]:
        exec(compile(block, page, "exec"), namespace)


def test_docstring_examples_hold():
    modules = pkgutil.iter_modules(cbslice_jax.core.__path__, "cbslice_jax.core.")
    results = [doctest.testmod(importlib.import_module(module.name)) for module in modules]
    assert sum(result.attempted for result in results) > 0
    assert sum(result.failed for result in results) == 0


def test_every_public_name_is_documented():
    reference = (ROOT / "docs" / "library.md").read_text(encoding="utf-8")
    assert [name for name in cbslice_jax.__all__ if not re.search(rf"`(cb\.)?{name}\b", reference)] == []
