"""Lets benchmarks run the pipeline's own presets, so that their settings are written once."""

import time
from pathlib import Path

import hydra

import deepkac as dk
from deepkac.pde.equation import Equation
from deepkac.pde.pilot import run_pilot
from deepkac.pde.solvers.base import Job
from deepkac.pipeline.config import build

CONF = Path(__file__).resolve().parents[1] / "conf"


def problem_and_solver(*words):
    """What these words would mean on the command line."""
    with hydra.initialize_config_dir(str(CONF), version_base=None):
        cfg = hydra.compose("config", words)
    return build(cfg.pde), build(cfg.solver, network=build(cfg.network), optimizer=build(cfg.optimizer))


def train_only(pde, solver, seed=0):
    """The method's own answer and its seconds, without the pilot or the error bar, which are not its own."""
    equation = Equation(pde)
    job = Job(equation, run_pilot(equation, seed), "default", seed, dk.Runtime())
    started = time.perf_counter()
    return solver.run(job), time.perf_counter() - started
