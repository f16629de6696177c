"""`effort=quick` against Deep BSDE at its original settings, side by side in one process.

Our time is the whole solve with its error bar. A peer's is its training alone, and its error is that of its
own value. Errors are root mean squares over the seeds, and times are means. The outside peer, which ships
hjb and allen_cahn, joins in if it is installed, as it is by `make bench`.
"""

import argparse
import contextlib
import importlib.util
import io
import time
from pathlib import Path

import numpy as np
import torch
from measuring import heading, line, short
from presets import problem_and_solver, train_only
lazy from deep_fbsde_nn.equations import AllenCahnEquation, HJBEquation
lazy from deep_fbsde_nn.solvers import SolverConfig, StepwiseSolver

import deepkac as dk
from deepkac.dynamics.grids import even_times
from deepkac.pde import catalogue
from deepkac.pde.accuracy import Scorer
from deepkac.pde.answer import PathAnswer
from deepkac.pde.equation import Equation
from deepkac.pipeline.figures.style import figure

PRESETS = {
    "hjb": "deep_bsde_original",
    "default_risk": "deep_bsde_original_default_risk",
    "allen_cahn": "deep_bsde_original_allen_cahn",
}


def ours(name, seed, steps):
    pde = catalogue.EQUATIONS[name]()
    solution = dk.solve(pde, effort="quick", seed=seed)
    errors = Scorer(pde).errors(solution.answer, solution.value)
    return errors["value"], errors.get("z", np.nan), solution.seconds


def original(name, seed, steps):
    pde, solver = problem_and_solver(f"experiment={PRESETS[name]}", *[f"solver.steps={steps}"] * bool(steps))
    return own_errors(pde, *train_only(pde, solver, seed))


def outside(name, seed, steps):
    """Its StepwiseSolver, with the recipe that its documentation gives for a hundred dimensions."""
    pde = catalogue.EQUATIONS[name]()
    make = {"hjb": HJBEquation, "allen_cahn": AllenCahnEquation}[name]
    config = SolverConfig(
        batch_size=256, num_timesteps=20, learning_rate=5e-4, num_iterations=steps or 3000, use_mlmc=False
    )
    torch.manual_seed(seed)
    with contextlib.redirect_stdout(io.StringIO()):
        solver = StepwiseSolver(make(dimension=pde.dim, terminal_time=pde.horizon), config, "cpu", X0=pde.x0)
        started = time.perf_counter()
        solver.train()
    seconds = time.perf_counter() - started
    return own_errors(pde, OutsideAnswer(pde, solver.model), seconds)


class OutsideAnswer(PathAnswer):
    """The peer's model, as far as scoring its value and z needs. What it calls Z is ∇u."""

    def __init__(self, pde, model):
        super().__init__(Equation(pde))
        self.model, self.dates = model, even_times(self.equation, 0.0, len(model.z_nets) + 1)

    def raw_value(self):
        return self.model.Y0.item()

    def along(self, x, dw):
        later = [network(points) for network, points in zip(self.model.z_nets, x[1:-1], strict=True)]
        gradients = [self.model.Z0.expand_as(x[0]), *later]
        z = map(self.equation.z, self.dates[:, None].expand(-1, x.shape[1]), x, gradients, strict=True)
        return torch.full(x.shape[:2], torch.nan), torch.stack(list(z))


def own_errors(pde, answer, seconds):
    errors = Scorer(pde).errors(answer)
    return errors["raw_value"], errors.get("z", np.nan), seconds


def draw(results, path):
    with figure(path, columns=len(results), title="Time to accuracy in 100 dimensions, on two cores") as axes:
        for panel, (name, points) in zip(axes, results.items(), strict=True):
            for label, (seconds, error) in points.items():
                panel.loglog(seconds, error, "o", markersize=9, label=label)
            panel.set(title=name, xlabel="seconds", xlim=(0.5, 1000), ylim=(3e-6, 3e-2))
        axes[0].set_ylabel("relative error of u(0, x₀)")
        axes[0].figure.legend(*axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=3)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--pde", nargs="+", choices=PRESETS, default=list(PRESETS))
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--peer-seeds", type=int, default=1)
    parser.add_argument("--peer-steps", type=int, help="cut the peers short, to try this script")
    parser.add_argument("--figure", type=Path, default=Path("outputs/bench/headline.png"))
    options = parser.parse_args()

    # Whoever runs first would pay for Lightning's and torch's first calls.
    train_only(*problem_and_solver("experiment=deep_bsde_original", "solver.steps=2"))
    heading("Equation", "Solver", "Value", "z", "Seconds", "Error over ours", "Time over ours")
    results = {name: {} for name in options.pde}
    for name in options.pde:
        contenders = {"deepkac, quick": ours, "Deep BSDE, original": original}
        if name != "default_risk" and importlib.util.find_spec("deep_fbsde_nn"):
            contenders["deep-fbsde-nn"] = outside
        for label, run in contenders.items():
            seeds = options.seeds if run is ours else options.peer_seeds
            runs = np.array([run(name, seed, options.peer_steps) for seed in range(seeds)])
            (value, z), seconds = np.sqrt(np.square(runs[:, :2]).mean(0)), runs[:, 2].mean()
            results[name][label] = seconds, value
            if run is ours:
                our_value, our_seconds = value, seconds
            ratios = f"{value / our_value:.1f}", f"{seconds / our_seconds:.1f}"
            line(f"`{name}`", label, short(value), short(z), f"{seconds:.1f}", *ratios)
    draw(results, options.figure)


if __name__ == "__main__":
    main()
