"""Seconds for the parts of the PDE library that surround training, at three dimensions."""

import tempfile
from pathlib import Path

import torch
from measuring import heading, line, seconds

import deepkac as dk
from deepkac.dynamics.rollout import advance
from deepkac.pde import catalogue
from deepkac.pde.equation import Equation
from deepkac.pde.pilot.survey import run_pilot

DIMS = (10, 100, 1000)


def sample(process, dim):
    equation = Equation(dk.PDE(process=process, terminal=lambda x: x[:, 0], x0=torch.ones(dim), horizon=1.0))
    begin = torch.zeros(1000)
    advance(equation, equation.x0.expand(1000, -1), begin, begin + 1, 100, equation.noise(0))


def measure(dim, file):
    pde, matrix = catalogue.hjb(dim=dim), torch.randn(dim, dim) / dim
    solution = dk.solve(pde, effort="quick")
    x = torch.randn(10**5, dim)
    processes = {
        "`Brownian`": dk.Brownian(),
        "`GeometricBrownian`, correlated": dk.GeometricBrownian(0.0, 0.2, correlation=0.3),
        "`CIR`": dk.CIR(1.0, 1.0, 0.3),
        "`Diffusion`, dense": dk.Diffusion(lambda t, x: -x, lambda t, x: matrix.expand(len(x), -1, -1)),
    }
    return {
        "The pilot": seconds(run_pilot, Equation(pde), 0),
        "`u` at a million points, in ten calls": sum(seconds(solution.u, 0.5, x) for _ in range(10)),
        "`z` at a million points, in ten calls": sum(seconds(solution.z, 0.5, x) for _ in range(10)),
        "`estimate`": seconds(solution.estimate, 0.5, x[0]),
        "`save`": seconds(solution.save, file),
        "`load`": seconds(dk.load, file),
        "The reference's gradient at 4,096 points": seconds(pde.reference.grad, 0.5, x[:4096]),
    } | {f"100,000 steps of {name}": seconds(sample, process, dim) for name, process in processes.items()}


if __name__ == "__main__":
    dk.solve(catalogue.hjb(dim=2), effort="quick")  # pays for the first calls
    with tempfile.TemporaryDirectory() as folder:
        columns = [measure(dim, Path(folder, "solution.pt")) for dim in DIMS]
    heading("Seconds, on `hjb`", *(f"d = {dim}" for dim in DIMS))
    for job in columns[0]:
        line(job, *(f"{column[job]:.3f}" for column in columns))
