"""A task that costs nothing, for tests of the machinery around tasks."""

import os
import time
from pathlib import Path

import torch
from hydra.experimental.callback import Callback

from deepkac.core import ranks
from deepkac.core.checks import whole_number
from deepkac.core.errors import NumericalError
from deepkac.core.training.stepped import SteppedModule, train
from deepkac.pipeline.task import Outcome, Task


class Mean(SteppedModule):
    """Averages normal draws."""

    def __init__(self, cfg):
        super().__init__()
        self.cfg, self.seed, self.steps = cfg, cfg.seed, cfg.steps
        self.register_buffer("total", torch.zeros(()))

    def advance(self, step, noise):
        self.total += ranks.mean_over_ranks(noise.normal(1)[0])
        if step == 2 and ranks.rank() == ranks.world_size() - 1:
            if self.cfg.fails:
                raise NumericalError("The toy diverged.")
            Path(f"started-{self.seed}").write_text(str(os.getpid()))
            deadline = time.monotonic() + 400
            while len(list(Path().glob("started-*"))) < self.cfg.together:
                assert time.monotonic() < deadline, "the other jobs never started"
                time.sleep(0.1)
        if step >= 2 and Path("slow").exists():
            time.sleep(0.05)
        return {"total": self.total.clone()}


class ToyTask(Task):
    def __init__(self, cfg):
        whole_number("steps", cfg.steps)
        self.cfg = cfg

    def compute(self, runtime):
        module, start = Mean(self.cfg), runtime.clock.now()
        train(module, runtime)
        return float(module.total) / module.steps, runtime.clock.now() - start

    def observe(self, module):
        time.sleep(self.cfg.observing)
        return {"error/mean": abs(float(module.total)) / module.steps}

    def report(self, result, folder, history):
        mean, seconds = result
        return Outcome(
            result={
                "mean": mean,
                "threads": torch.get_num_threads(),
                "pid": os.getpid(),
                "gpus": os.environ.get("CUDA_VISIBLE_DEVICES"),
            },
            metrics={"mean": mean, "seconds": seconds},
            summary=f"mean {mean}",
            objective="mean",
        )


class Returned(Callback):
    """Writes down what a sweeper is given."""

    def on_job_end(self, config, job_return, **_):
        with Path("returned").open("a") as file:
            print(job_return.return_value, file=file)
