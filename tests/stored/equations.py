"""The equations of one's own that some of the stored solutions solve."""

import torch

import deepkac as dk

OWN = {
    "logarithmic": dk.PDE(
        process=dk.Brownian(),
        terminal=lambda x: -(2 * x[:, 0]).exp(),
        driver=lambda t, x, y, z: -y * y.abs().log(),
        x0=torch.zeros(2),
        horizon=1.0,
    ),
    "region_float64": dk.PDE(
        process=dk.Diffusion(lambda t, x: -x, lambda t, x: 0.5 + 0.1 * x.cos()),
        terminal=lambda x: x.sum(-1).sin(),
        driver=lambda t, x, y, z: -0.1 * y,
        x0=torch.zeros(2, dtype=torch.float64),
        horizon=1.0,
        region=dk.Box(low=-1, high=1),
    ),
}
