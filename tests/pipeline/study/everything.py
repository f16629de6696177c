"""One task that fits a model and runs every deep solver, so that one pair of processes tests them all."""

import math

import torch

import deepkac as dk
from deepkac.core import ranks
from deepkac.particles.catalogue import memory
from deepkac.pde import catalogue
from deepkac.pde.accuracy import Scorer
from deepkac.pipeline.task import Outcome, Task

SEEDS = 4


def solvers(share):
    """The same total batch, whatever the number of ranks."""
    return {
        "fixed_point": (SEEDS, dk.FixedPoint(steps=8, paths=128 // share, batch=256 // share, fits=6)),
        "random_time": (
            1,
            dk.RandomTimeFixedPoint(rounds=4, points=64 // share, n_inner=8, final_samples=64),
        ),
        "deep_bsde": (1, dk.DeepBSDE(steps=40, dates=3, batch=32 // share)),
        "backward": (1, dk.Backward(steps_per_date=15, dates=3, batch=32 // share)),
    }


class Everything(Task):
    def compute(self, runtime):
        fit = dk.fit(memory(), dk.simulate(memory(), particles=101, steps=41, horizon=5.0), runtime=runtime)
        numbers = [
            number for estimate in fit.parameters.values() for number in (estimate.mean, estimate.stderr)
        ]
        result, pde = {"fit": [*numbers, fit.log_likelihood]}, catalogue.barenblatt(dim=4)
        scorer = Scorer(pde)
        for name, (seeds, solver) in solvers(ranks.world_size()).items():
            result[name] = []
            for seed in range(seeds):
                solution = dk.solve(pde, solver=solver, effort="quick", seed=seed, runtime=runtime)
                value, weights = solution.value, [p.detach().flatten() for p in solution.answer.parameters()]
                mine = torch.cat([*weights, torch.tensor([value.mean, value.stderr])])
                result[name].append(
                    {
                        "ranks_agree": torch.equal(ranks.max_over_ranks(mine), -ranks.max_over_ranks(-mine)),
                        "log_error": math.log(scorer.errors(solution.answer)["z"]),
                        "half_widths_off": abs(value.mean - scorer.value.mean) / value.half_width,
                    }
                )
        return result

    def report(self, result, folder, history):
        return Outcome(result=result, metrics={}, summary="", objective="")
