"""The benchmarks run too long for CI, so at least their imports are kept true."""

import importlib
from pathlib import Path

import pytest

SCRIPTS = sorted(script.stem for script in (Path(__file__).parents[1] / "scripts").glob("*.py"))


@pytest.mark.parametrize("name", SCRIPTS)
def test_a_script_imports_and_says_what_it_is_for(name):
    assert importlib.import_module(name).__doc__
