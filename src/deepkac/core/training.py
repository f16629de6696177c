"""The Lightning base of every deep solver and of the likelihood estimator."""

import logging
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import pytorch_lightning as pl
import torch
from torch import Tensor

from deepkac.core.noise import Noise
from deepkac.core.ranks import rank


@dataclass(frozen=True, kw_only=True)
class Runtime:
    """Where a computation runs and who watches it. None of it changes the mathematics."""

    device: str | torch.device = "cpu"
    callbacks: Sequence[pl.Callback] = ()


class SteppedModule(pl.LightningModule):
    """A method that takes `steps` numbered steps, each with noise of its own.

    A step's noise depends only on the seed, the rank and the step's number, so a checkpoint needs no
    generator state. Whatever else carries over between steps must be a parameter, a buffer or the state
    of an optimizer from `configure_optimizers`. Subclasses step those optimizers themselves, and reduce
    across processes with `deepkac.core.ranks`.
    """

    steps: int
    seed: int = 0
    steps_per_batch = 1  # Lightning's loop costs 0.3 ms a batch, so cheap steps are grouped
    noise_dtype = torch.float32

    def __init__(self) -> None:
        super().__init__()
        self.automatic_optimization = False

    def advance(self, step: int, noise: Noise) -> Mapping[str, Tensor]:
        """Take one step, and return scalar diagnostics without synchronising with the device."""
        raise NotImplementedError

    def is_finished(self) -> bool:
        """Asked after each batch of steps; raise here if the method has diverged."""
        return False

    def training_step(self, first_step: int) -> dict[str, Tensor]:
        for step in range(first_step, min(first_step + self.steps_per_batch, self.steps)):
            noise = Noise(self.seed, "step", rank(), step, device=self.device, dtype=self.noise_dtype)
            diagnostics = self.advance(step, noise)
        self.trainer.should_stop |= self.is_finished()
        return dict(diagnostics)


def train(module: SteppedModule, runtime: Runtime) -> None:
    """Take all of the module's steps, and leave it on the runtime's device."""
    logging.getLogger("pytorch_lightning").setLevel(logging.WARNING)
    device = torch.device(runtime.device)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="pytorch_lightning")
        pl.Trainer(
            accelerator=device.type,
            devices=1 if device.index is None else [device.index],
            max_epochs=1,
            callbacks=list(runtime.callbacks),
            logger=False,
            enable_checkpointing=False,
            enable_progress_bar=False,
            enable_model_summary=False,
            inference_mode=False,
        ).fit(module, list(range(0, module.steps, module.steps_per_batch)))
    module.to(device)
