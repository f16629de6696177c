"""What every process must do."""

from typing import Any

import torch

from deepkac.core.errors import DeepkacError
from deepkac.dynamics.processes import Process
from deepkac.dynamics.rollout import sample_at
from deepkac.pde.pilot.precision import equation_for
from deepkac.pde.pilot.survey import run_pilot
from deepkac.pde.problem import PDE
from deepkac.testing.verdict import require


def check_process(process: Process, x0: Any, horizon: float = 1.0) -> None:
    """Check a process's shapes, that its step follows its μ and σ, and that it works in both precisions.

    Args:
        process: The process.
        x0: Where it starts, (d,).
        horizon: How long it runs.

    Raises:
        AssertionError: It says what is wrong.
    """
    for dtype in (torch.float32, torch.float64):
        start = torch.as_tensor(x0, dtype=dtype)
        try:
            equation = equation_for(
                PDE(process=process, terminal=lambda x: x.sum(-1), x0=start, horizon=horizon)
            )
            steps = run_pilot(equation, 0).process_steps
        except DeepkacError as error:
            raise AssertionError(f"In {dtype}: {error}") from error
        noise, ready, name = equation.noise(0), equation.process, type(process).__name__
        t = horizon * noise.uniform(256)
        x = sample_at(equation, t, steps, noise)
        require(x.dtype == equation.dtype, f"{name}.step turns {equation.dtype} into {x.dtype}.")
        is_confined = torch.equal(ready.confine(x), x)
        require(
            is_confined or not ready.has_own_step, f"{name}.step goes where its `confine` does not allow."
        )
        still = ready.step(t, x, 0 * t, x.new_zeros(len(x), equation.noise_dim))
        require(torch.allclose(still, x, atol=1e-5 * float(x.std())), f"{name}.step moves x when h is zero.")
