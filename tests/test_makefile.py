"""How `make` treats the Python that it finds. Scripts stand in for the interpreters."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
pytestmark = pytest.mark.skipif(not shutil.which("make"), reason="needs make")


@pytest.fixture
def clone(tmp_path):
    """With an up-to-date stamp in an environment whose Python says that it is 3.11."""
    for name in ("Makefile", ".python-version", "pyproject.toml", "constraints.txt"):
        shutil.copy(ROOT / name, tmp_path)
    old = tmp_path / ".venv/bin/python"
    old.parent.mkdir(parents=True)
    old.write_text(f'#!/bin/sh\nexec {sys.executable} -c "import sys; sys.version_info = (3, 11, 9); $2"\n')
    old.chmod(0o755)
    (tmp_path / ".venv/.installed").touch()
    return tmp_path


def plan(clone, python):
    words = ["make", "--no-print-directory", "--dry-run", "train", f"PYTHON={python}"]
    return subprocess.run(words, cwd=clone, capture_output=True, text=True, check=False)


def test_an_environment_of_an_older_python_is_made_anew(clone):
    remake, install, *_ = plan(clone, sys.executable).stdout.splitlines()
    assert (remake, "pip install" in install) == (f"{sys.executable} -m venv --clear .venv", True)
    (clone / ".venv/bin/python").unlink()
    (clone / ".venv/bin/python").symlink_to(sys.executable)
    (train,) = plan(clone, "absent").stdout.splitlines()
    assert "src.train" in train


def test_a_python_that_is_too_old_gets_one_line(clone):
    done = plan(clone, ".venv/bin/python")
    (line,) = (done.stdout + done.stderr).splitlines()
    assert done.returncode
    assert "needs Python 3.15" in line
