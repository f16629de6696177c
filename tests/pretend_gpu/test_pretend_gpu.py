"""Runs `cases/` on a pretend GPU.

To add a case, write an ordinary test there that takes the fixture `gpu`, a torch device. To run some
alone: `pytest tests/pretend_gpu/cases -k name`.
"""

import subprocess
import sys
from pathlib import Path


def test_every_case_passes_on_a_pretend_gpu(tmp_path):
    cases = Path(__file__).parent / "cases"
    options = ["-q", "--tb=short", "-p", "no:cacheprovider", "--basetemp", tmp_path]
    ran = subprocess.run([sys.executable, "-m", "pytest", cases, *options], capture_output=True, text=True)
    assert ran.returncode == 0, ran.stdout + ran.stderr
