"""Runs the examples in the docs and in the docstrings."""

import doctest
import importlib
import pkgutil
import re
import runpy
from pathlib import Path

import pytest

import cbslice_jax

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
    modules = pkgutil.walk_packages(cbslice_jax.__path__, "cbslice_jax.")
    results = [
        doctest.testmod(importlib.import_module(module.name))
        for module in modules
        if "__main__" not in module.name
    ]
    assert sum(result.attempted for result in results) > 0
    assert sum(result.failed for result in results) == 0


def test_the_api_reference_is_what_the_docstrings_give():
    page = runpy.run_path(str(ROOT / "docs" / "build_api.py"))["reference"]()
    assert (ROOT / "docs" / "api.md").read_text(encoding="utf-8") == page, "run python docs/build_api.py"
