"""Runs the Python examples of the README and the docs: a page's blocks in order, in one namespace."""

import re
import sys
import textwrap
from pathlib import Path

import pytest

import deepkac as dk

ROOT = Path(__file__).parents[1]
BLOCK = re.compile(r"^( *)```python\b.*\n((?:.*\n)*?)\1```", re.MULTILINE)
PAGES = [
    page
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
    if BLOCK.search(page.read_text())
]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_the_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    text, namespace = page.read_text(), {"__name__": "__main__"}
    blocks = list(BLOCK.finditer(text))
    assert len(blocks) == len(re.findall(r"^ *```python", text, re.MULTILINE)), "a block is not closed"
    for block in blocks:
        padding = "\n" * text.count("\n", 0, block.start(2))  # so that tracebacks give the page's lines
        exec(compile(padding + textwrap.dedent(block[2]), str(page), "exec"), namespace)


@pytest.mark.parametrize("name", sorted(set(dk.__all__) - {"testing"}))
def test_a_public_name_has_a_docstring_and_is_in_the_reference(name):
    assert not (getattr(dk, name).__doc__ or f"{name}(").startswith(f"{name}(")  # which a dataclass makes up
    assert any(f"::: deepkac.{name}\n" in page.read_text() for page in ROOT.glob("docs/reference/*.md"))
