"""Lets benchmarks run the pipeline's own presets, so that their settings are written once."""

from pathlib import Path

import hydra

import deepkac as dk
from deepkac.pde.pilot.precision import equation_for
from deepkac.pde.pilot.survey import run_pilot
from deepkac.pde.solvers.job import Job
from deepkac.pipeline.cli.methods import register_methods
from deepkac.pipeline.config import build
from deepkac.pipeline.tasks.solve import build_solver

CONF = Path(__file__).resolve().parents[1] / "conf"


def problem_and_solver(*words):
    """What these words would mean on the command line."""
    register_methods()
    with hydra.initialize_config_dir(str(CONF), version_base=None):
        cfg = hydra.compose("config", words)
    return build(cfg.pde), build_solver(cfg)


def train_only(pde, solver, seed=0, device="cpu"):
    """The method's own answer and its seconds, without the pilot or the error bar, which are not its own."""
    equation, runtime = equation_for(pde, device), dk.Runtime(device=device)
    job = Job(equation, run_pilot(equation, seed), "default", seed, runtime)
    started = runtime.clock.now()
    return solver.run(job), runtime.clock.now() - started
