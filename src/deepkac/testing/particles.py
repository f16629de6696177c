"""What every memory and every estimator must do."""

import torch

from deepkac.particles import catalogue
from deepkac.particles.fit import fit
from deepkac.particles.inference.estimator import Estimator
from deepkac.particles.inference.panel import Panel
from deepkac.particles.model.memory import Memory
from deepkac.particles.model.parameters import Parameters
from deepkac.particles.model.sde import MeanFieldSDE
from deepkac.particles.simulate import simulate
from deepkac.testing.verdict import require


def check_memory(memory: Memory, parameters: dict[str, float] | None = None, dim: int = 1) -> None:
    """Check that a fit sees the same memory as a simulation does, and so that it never looks ahead.

    Args:
        memory: The memory.
        parameters: The values of those that it reads from `p`, by name.
        dim: The number of coordinates of the state.

    Raises:
        AssertionError: It says what is wrong.
    """
    model = MeanFieldSDE(
        drift=lambda s, p: 1 - s.x,
        diffusion=lambda s, p: 0.3,
        memory={"tried": memory},
        parameters=parameters or {},
        initial=torch.ones(dim, dtype=torch.float64),
    )
    record = {"tried": lambda s, p: s.memory.tried}
    paths = simulate(model, particles=5, steps=40, horizon=2.0, replicates=2, refine=False, record=record)
    p = Parameters(model.space, model.space.values, torch.float64, paths.values.device)
    fitted, simulated = (
        Panel(model, paths, paths.values.device).state((0, 40), p).memory.tried,
        paths.records["tried"],
    )
    name = type(memory).__name__
    require(simulated.isfinite().all(), f"{name} is not finite on paths near 1.")
    gap = float((fitted - simulated).abs().max())
    require(
        gap <= 1e-6 * float(simulated.abs().max()),
        f"{name} differs by {gap:.2g} between a fit and a simulation.",
    )


def check_estimator(estimator: Estimator, model: MeanFieldSDE | None = None) -> None:
    """Check that an estimator finds a model's values again, to five standard errors, from another start.

    Args:
        estimator: The estimator.
        model: One that it suits, with an `initial` law. By default, the catalogue's `linear`.

    Raises:
        AssertionError: It says which parameter was missed.
    """
    model = model or catalogue.linear()
    paths = simulate(model, particles=100, steps=200, horizon=2.0, dtype=torch.float64)
    middle = (model.space.low.clip(-1e3) + model.space.high.clip(max=1e3)) / 2
    start = 0.8 * model.space.values + 0.2 * middle.clip(
        -abs(model.space.values), 2 * abs(model.space.values)
    )
    result = fit(
        model.with_parameters(dict(zip(model.values, start, strict=True))), paths, estimator=estimator
    )
    for name, found in result.parameters.items():
        truth = model.values[name]
        require(name not in result.unidentified, f"{estimator.name} cannot determine {name}.")
        require(
            abs(found.mean - truth) < 5 * found.stderr,
            f"{estimator.name} gives {name} = {found} for {truth:g}.",
        )
