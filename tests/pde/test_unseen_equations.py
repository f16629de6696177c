import runpy
from pathlib import Path

import pytest
import torch

from deepkac.pde.solve import check

SCRIPT = runpy.run_path(str(Path(__file__).parents[2] / "scripts" / "unseen_equations.py"))
EQUATIONS = [
    pytest.param(pde, id=f"{half.lower()}-{number}")
    for half in ("TUNING", "HELD_OUT")
    for number, pde in enumerate(SCRIPT[half].values())
]


@pytest.mark.parametrize("pde", EQUATIONS)
def test_each_solution_satisfies_its_equation(pde, assert_solves):
    assert_solves(pde)


@pytest.mark.parametrize("pde", EQUATIONS)
def test_each_equation_keeps_the_contract_in_float32(pde):
    assert pde.terminal(pde.x0[None]).dtype == torch.float32
    check(pde)
