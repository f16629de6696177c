import pytest
import torch
from scipy.stats import norm

import deepkac as dk
from deepkac.dynamics.grids import Grid
from deepkac.dynamics.importance import Clouds, Lines, Proposal
from deepkac.pde.equation import Equation


def test_weighted_paths_have_the_plain_law_on_uneven_grids_and_their_weights_are_bounded():
    equation = Equation(dk.PDE(process=dk.Brownian(), terminal=torch.sum, x0=torch.zeros(2), horizon=1.0))
    noise, profiles = equation.noise(0), torch.tensor([[1.0, 1.0], [3.0, 0.0]])
    lines = Lines(profiles, torch.tensor([[0.6, 0.8], [1.0, 0.0]]))
    bumps = torch.tensor([[0, 5, 0.6], [1, -3, 1.0], [0, 1, 0.01]]).double()
    cloud = Clouds(profiles[1:], torch.tensor([[1.0, -2.0]]), torch.tensor([[0.7, 2.0]]))
    proposal = Proposal.over(torch.tensor([0.0, 0.5, 1.0]), lines, bumps, [cloud])
    grid, draws = proposal.applied(Grid.lattice(equation, torch.zeros(40_000), 6, 1, noise), noise)
    ends, weights = grid.dw.sum(0), draws.log_weights.exp()
    assert weights.max() <= 1 / proposal.shares[0]
    along = ends @ lines.directions[0]
    for values, truth in [(1, 1), (ends[:, 0].square(), 1), (along > 5, norm.sf(5))]:
        stderr = float((weights * values).std()) / len(weights) ** 0.5
        assert float((weights * values).mean()) == pytest.approx(truth, abs=4.5 * stderr)
        assert stderr < 0.03 * truth


def test_weights_have_mean_one_on_a_step_that_a_profile_misses():
    equation = Equation(dk.PDE(process=dk.Brownian(), terminal=torch.sum, x0=torch.zeros(1), horizon=1.0))
    noise, early = equation.noise(0), Lines(torch.tensor([[1.0, 0.0]]), torch.ones(1, 1))
    proposal = Proposal.over(torch.tensor([0.0, 0.2, 1.0]), early, torch.tensor([[0, 0, 0.01]]).double())
    one_step = Grid.stepping(equation, torch.tensor([[0.0], [1.0]]).expand(-1, 20_000), noise)
    weights = proposal.applied(one_step, noise)[1].log_weights.exp()
    assert float(weights.mean()) == pytest.approx(1, abs=4.5 * float(weights.std()) / len(weights) ** 0.5)
