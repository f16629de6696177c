"""Runs `cases/` on a pretend GPU, and on a real one if there is one.

To add a case, write an ordinary test there that takes the fixture `gpu`, a torch device. To run some
alone: `pytest tests/pretend_gpu/cases -k name`, with `--cuda` for the real one.
"""

import subprocess
import sys
from pathlib import Path

import pytest
import torch


def run_cases(folder, *options):
    cases = Path(__file__).parent / "cases"
    options = ["-q", "--tb=short", "-p", "no:cacheprovider", "--basetemp", folder, *options]
    return subprocess.run([sys.executable, "-m", "pytest", cases, *options], capture_output=True, text=True)


def test_every_case_passes_on_a_pretend_gpu(tmp_path):
    ran = run_cases(tmp_path)
    assert ran.returncode == 0, ran.stdout + ran.stderr


@pytest.mark.skipif(not torch.cuda.device_count(), reason="there is no CUDA device")
def test_every_case_passes_on_a_real_gpu(tmp_path):
    ran = run_cases(tmp_path, "--cuda")
    assert ran.returncode == 0, ran.stdout + ran.stderr
