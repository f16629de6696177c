"""A user's own equations."""

import time
from pathlib import Path

import torch

import deepkac as dk


def discounted_square(dim, rate=0.1):
    """u(0, 0) = dim * exp(-rate). Once it has a checkpoint, it is slow while a file of that name exists."""

    def driver(t, x, y, z):
        time.sleep(0.05 * (Path("slow").exists() and Path("run/checkpoints").exists()))
        return -rate * y

    return dk.PDE(
        process=dk.Brownian(drift=0.0, volatility=1.0),
        driver=driver,
        terminal=lambda x: x.square().sum(-1),
        x0=torch.zeros(dim),
        horizon=1.0,
    )


def column_terminal(dim):
    return dk.PDE(
        process=dk.Brownian(drift=0.0, volatility=1.0),
        driver=lambda t, x, y, z: 0 * y,
        terminal=lambda x: x.sum(-1, keepdim=True),
        x0=torch.zeros(dim),
        horizon=1.0,
    )


def not_an_equation(dim):
    return dim
