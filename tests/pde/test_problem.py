"""Bad input is reported before training, with its cause."""

import math

import pytest
import torch

import deepkac as dk


def attempt(options=None, **changes):
    settings = {
        "process": dk.Brownian(),
        "terminal": lambda x: x.sum(-1),
        "x0": torch.ones(3),
        "horizon": 1.0,
    }
    dk.solve(dk.PDE(**settings | changes), **(options or {}))


def diffusion(sigma):
    return dk.Diffusion(lambda t, x: -x, sigma)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"horizon": 0}, "horizon must be a positive"),
        ({"horizon": float("nan")}, "horizon must be a positive"),
        ({"x0": torch.ones(2, 3)}, "give `region`"),
        ({"x0": torch.ones(20_001)}, "20,000"),
        ({"x0": [1.0, float("inf")]}, "NaN or infinity"),
        ({"x0": torch.ones(3).half()}, "too coarse"),
        ({"process": "brownian"}, "process must be"),
        ({"terminal": lambda x: x.sum(-1, keepdim=True)}, r"squeeze\(-1\)"),
        ({"terminal": lambda x: x.sum(0)}, r"must return \(B,\)"),
        ({"terminal": lambda x: 1.0}, "returned a float"),
        ({"terminal": lambda x: x[:, 0].log()}, r"terminal\(x\) is not finite at x = \(-"),
        ({"terminal": lambda x: x.sub_(1).sum(-1)}, "in place"),
        ({"terminal": lambda x: torch.tensor(x.numpy().sum(-1))}, "written in torch"),
        ({"terminal": lambda x: x[:, 0] // 1}, "fails when it is differentiated"),
        ({"terminal": lambda x: x[:, 0] + x.square().mean()}, "that row alone"),
        ({"driver": lambda t, x, y, z: y - z.norm()}, "that row alone"),
        (
            {
                "process": dk.Brownian(0, [1, 1, 0]),
                "terminal": lambda x: 0 * x[:, 0],
                "gradient_driver": lambda t, x, y, p: x[:, 2] - p.square().sum(-1),
            },
            "no noise",
        ),
        ({"driver": lambda t, x, y, z: y[:, None] * z}, r"driver\(t, x, y, z\) returned shape"),
        ({"driver": lambda t, x, y, z: (t * x).sum(-1)}, "raised RuntimeError"),
        ({"driver": lambda y, z: y}, r"exactly these arguments, but yours takes \(y, z\)"),
        ({"terminal": lambda t, x: t}, r"yours takes \(t, x\)"),
        ({"driver": torch.nn.Linear(3, 1)}, "yours takes"),
        ({"process": diffusion(lambda x: x)}, r"diffusion\(t, x\) is called with exactly"),
        ({"terminal": 1.0}, "terminal must be a function"),
        ({"process": dk.Brownian}, "Call it"),
        ({"terminal": lambda x: max(x[:, 0], 0)}, "treats it as one number"),
        ({"terminal": lambda x: math.exp(x[:, 0])}, "treats it as one number"),
        ({"terminal": lambda x: x[:, 3]}, "expects other shapes"),
        ({"terminal": lambda x: x[0]}, r"not x\[i\]"),
        ({"terminal": lambda x: x @ torch.ones(3).double()}, "another dtype"),
        ({"terminal": lambda x: {}["strike"]}, r"failed for x .*\nIt raised KeyError"),
        ({"terminal": lambda x: 1j * x[:, 0]}, "complex"),
        ({"process": diffusion(lambda t, x: 1 + 9 * (x - x.mean(0)).abs())}, "that row alone"),
        ({"process": dk.Heston(rate=1, level=0.04, volatility=1)}, "positive prices, then"),
        ({"driver": lambda t, x, y, z: y, "gradient_driver": lambda t, x, y, p: y}, "not both"),
        ({"process": dk.Brownian(0, [1, 1, 0]), "gradient_driver": lambda t, x, y, p: p[:, 2]}, "no noise"),
        ({"process": dk.Brownian([0, 0])}, "drift has shape"),
        ({"process": dk.Brownian(correlation=-0.9)}, "not positive definite"),
        ({"process": dk.Brownian(correlation=2 * torch.eye(3))}, "ones on its diagonal"),
        ({"process": dk.GeometricBrownian(), "x0": torch.zeros(3)}, "positive starting points"),
        ({"process": dk.GeometricBrownian(), "region": dk.Box(low=-1, high=2)}, "positive starting points"),
        ({"process": diffusion(lambda t, x: x[:, 0])}, r"\(B, d\) or \(B, d, m\)"),
        ({"region": dk.Box(low=2, high=1)}, "Swap"),
        ({"region": torch.distributions.Normal(torch.zeros(2), 1)}, "draws points of shape"),
        ({"options": {"solver": "magic"}}, "Choose one of: fixed_point"),
        ({"options": {"effort": "slow"}}, "quick, default, thorough"),
        ({"options": {"tolerance": -1}}, "tolerance must be"),
        ({"options": {"seed": -1}}, "seed must be"),
        ({"options": {"device": "abacus"}}, "abacus"),
        ({"options": {"device": "cuda:99"}}, "cuda:99"),
    ],
)
def test_the_error_names_the_cause(changes, message):
    with pytest.raises(dk.InputError, match=message):
        attempt(**changes)
