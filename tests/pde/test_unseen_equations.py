import pytest
import torch
from unseen_equations import UNSEEN

from deepkac.pde.solve import check

EQUATIONS = [pytest.param(pde, id=name) for name, pde in UNSEEN.items()]


@pytest.mark.parametrize("pde", EQUATIONS)
def test_each_solution_satisfies_its_equation(pde, assert_solves):
    assert_solves(pde)


@pytest.mark.parametrize("pde", EQUATIONS)
def test_each_equation_keeps_the_contract_in_float32(pde):
    assert pde.terminal(pde.x0[None]).dtype == torch.float32
    check(pde)
