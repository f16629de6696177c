"""What `SteppedModule` asks of its subclasses, checked on every deep solver and on the estimator."""

import linecache
import os
import signal
import sys
from pathlib import Path

import pytest
import pytorch_lightning as pl
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import deepkac as dk
from deepkac.particles.catalogue import ckls
from deepkac.pde import catalogue
from deepkac.pde.accuracy import Scorer

SOLVERS = {
    "fixed_point": lambda: dk.FixedPoint(steps=7, paths=32, fits=5),
    "random_time": lambda: dk.RandomTimeFixedPoint(rounds=4, points=32, n_inner=8, final_samples=64),
    "deep_bsde": lambda: dk.DeepBSDE(steps=50, dates=3, batch=16),
    "deep_bsde_batch_norm": lambda: dk.DeepBSDE(steps=50, dates=3, batch=16, network="per_step"),
    "backward": lambda: dk.Backward(steps_per_date=15, dates=3, batch=16),
}
every_solver = pytest.mark.parametrize("solver", SOLVERS.values(), ids=SOLVERS)


class StopAtBatch(pl.Callback):
    def __init__(self, number):
        self.number = number

    def on_train_batch_end(self, trainer, module, outputs, batch, index):
        if index + 1 == self.number:
            os.kill(os.getpid(), signal.SIGINT)


def resumed(compute, folder):
    """The results after a stop in training, and after a stop once training has ended."""
    with pytest.raises(KeyboardInterrupt):
        compute(dk.Runtime(callbacks=[StopAtBatch(2)], checkpoints=dk.Checkpoints(folder)))
    return [compute(dk.Runtime(checkpoints=dk.Checkpoints(folder))) for _ in range(2)]


@every_solver
def test_a_solver_resumes_to_the_same_bits_whoever_watches(solver, tmp_path):
    pde = catalogue.barenblatt(dim=2)

    class Watch(pl.Callback):
        def on_train_batch_end(self, trainer, module, *_):
            Scorer(pde).errors(module.answer())

    def compute(runtime):
        solution = dk.solve(pde, solver=solver(), effort="quick", runtime=runtime)
        return solution.raw_value, solution.value

    assert resumed(compute, tmp_path) == [compute(dk.Runtime(callbacks=[Watch()]))] * 2


def test_a_fit_resumes_to_the_same_bits(tmp_path):
    paths = dk.simulate(ckls(), particles=20, steps=50, horizon=1.0)

    def compute(runtime):
        return dict(dk.fit(ckls(), paths, runtime=runtime).parameters)

    assert resumed(compute, tmp_path) == [compute(dk.Runtime())] * 2


class HostReads(TorchDispatchMode, pl.Callback):
    """Notes the lines that, inside a step, do what would make the host wait for a GPU."""

    WAITS = ("_local_scalar_dense", "nonzero", "masked_select", "equal", "_linalg_check_errors", "_unique2")

    def __init__(self):
        super().__init__()
        self.lines, self.operations = set(), 0

    def on_train_batch_start(self, *_):
        self.__enter__()

    def on_train_batch_end(self, *_):
        self.__exit__(None, None, None)

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        name, self.operations = func.overloadpacket.__name__, self.operations + 1
        is_masked = name == "index" and any(i is not None and i.dtype == torch.bool for i in args[1])
        if name in self.WAITS or is_masked:
            frames, frame = [], sys._getframe(1)
            while frame:
                frames, frame = [*frames, frame], frame.f_back
            if any(
                frame.f_code.co_name == "advance" and "deepkac" in frame.f_code.co_filename
                for frame in frames
            ):
                ours = next(frame for frame in frames if "deepkac" in Path(frame.f_code.co_filename).parts)
                file, line = ours.f_code.co_filename, ours.f_lineno
                if "# CPU only" not in linecache.getline(file, line):
                    self.lines.add(f"{file}:{line} ({name})")
        return func(*args, **(kwargs or {}))


@every_solver
def test_a_step_never_reads_a_number_from_the_device(solver):
    reads = HostReads()
    dk.solve(
        catalogue.barenblatt(dim=2), solver=solver(), effort="quick", runtime=dk.Runtime(callbacks=[reads])
    )
    assert reads.operations > 100
    assert not reads.lines
