"""The Lightning base of every deep solver and of the likelihood estimator."""

import logging
import time
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import pytorch_lightning as pl
import torch
from pytorch_lightning.plugins.environments import LightningEnvironment
from pytorch_lightning.strategies import DDPStrategy, SingleDeviceStrategy, Strategy
from torch import Tensor

from deepkac.core.checkpoints import Checkpoints
from deepkac.core.clock import Clock
from deepkac.core.noise import Noise
from deepkac.core.ranks import max_over_ranks, rank, world_size
from deepkac.core.signals import StopRequest


@dataclass(frozen=True, kw_only=True)
class Runtime:
    """Where a computation runs and who watches it. None of it changes the mathematics.

    A result's `seconds` is a difference of `clock.now()`. Callbacks do their work inside
    `with clock.paused():`, so that it does not count.
    """

    device: str | torch.device = "cpu"
    callbacks: Sequence[pl.Callback] = ()
    checkpoints: Checkpoints | None = None
    clock: Clock = field(default_factory=Clock)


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

    def fingerprint(self) -> list[float]:
        """Numbers, taken before training, that tell this computation's checkpoints from another's."""
        tensors = [*self.parameters(), *self.buffers()]
        return [self.steps, self.seed, *(float(tensor.detach().double().abs().sum()) for tensor in tensors)]

    def end_of_batch(self, first_step: int) -> int:
        return min(first_step + self.steps_per_batch, self.steps)

    def training_step(self, first_step: int) -> dict[str, Tensor]:
        for step in range(first_step, self.end_of_batch(first_step)):
            noise = Noise(self.seed, "step", rank(), step, device=self.device, dtype=self.noise_dtype)
            diagnostics = self.advance(step, noise)
        self.trainer.should_stop |= self.is_finished()
        return dict(diagnostics)


def train(module: SteppedModule, runtime: Runtime) -> None:
    """Take the module's remaining steps, and leave it on the runtime's device.

    Ctrl-C and SIGTERM wait for the batch of steps to end and its checkpoint to be saved. They are then
    delivered to the program's own handlers.
    """
    logging.getLogger("pytorch_lightning").setLevel(logging.WARNING)
    device = torch.device(runtime.device)
    if device.type != "cpu":
        device = torch.empty(0, device=device).device  # "cuda" becomes "cuda:0"
    keeper = _Keeper(module, runtime)
    with warnings.catch_warnings(), keeper.stop.deferring():
        warnings.filterwarnings("ignore", module="pytorch_lightning|lightning_fabric")
        pl.Trainer(
            accelerator=device.type,
            devices=1 if device.type == "cpu" else [device.index],
            num_nodes=world_size(),
            strategy=_strategy(device),
            plugins=[_RunningProcesses()],
            max_epochs=1,
            callbacks=[*runtime.callbacks, keeper],
            logger=False,
            enable_checkpointing=False,
            enable_progress_bar=False,
            enable_model_summary=False,
            use_distributed_sampler=False,
            inference_mode=False,
        ).fit(module, list(range(keeper.step, module.steps, module.steps_per_batch)))
        keeper.finish()
    module.to(device)


class _Keeper(pl.Callback):
    """Restores a module, saves it from time to time, and stops all ranks after the same batch."""

    def __init__(self, module: SteppedModule, runtime: Runtime) -> None:
        self.module, self.clock, self.checkpoints = module, runtime.clock, runtime.checkpoints
        self.stop, self.stopped = StopRequest(), False
        self.began, self.saved_at = self.clock.now(), time.monotonic()
        with self.clock.paused():
            self.restored = self.checkpoints.next_call(module.fingerprint()) if self.checkpoints else None
        self.step = self.restored["step"] if self.restored else 0
        if self.restored:
            self.clock.add(self.restored["seconds"])
            module.load_state_dict(self.restored["module"])

    def on_train_start(self, trainer: pl.Trainer, module: pl.LightningModule) -> None:
        self.stop.listen()  # Lightning has put in a SIGTERM handler, which would exit with status 0

    def on_train_batch_start(self, trainer: pl.Trainer, *_: Any) -> None:
        if self.restored:  # only now have the module's own set-up hooks all run
            self.module.load_state_dict(self.restored["module"])
            for part, state in zip(self._optimizers(), self.restored["optimizers"], strict=True):
                part.load_state_dict(state)
            self.restored = None

    def on_train_batch_end(self, trainer: pl.Trainer, module: Any, outputs: Any, batch: int, _: int) -> None:
        self.step = self.module.end_of_batch(batch)
        signum = self.stop.signum
        due = self.checkpoints is not None and time.monotonic() - self.saved_at >= self.checkpoints.seconds
        if world_size() > 1:
            signum, due = max_over_ranks(torch.tensor([signum, due], device=module.device)).tolist()
        if trainer.should_stop or self.step == self.module.steps:
            return  # `finish` saves this state
        if signum or due:
            self._save(self._optimizers())
        if signum:
            self.stop.signum = signum
            self.stopped = trainer.should_stop = True

    def finish(self) -> None:
        if self.restored:  # this call had ended before, so no batch ran
            self.module.load_state_dict(self.restored["module"])
        elif not self.stopped:
            self.step = self.module.steps
            self._save([])

    def _optimizers(self) -> list[Any]:
        trainer = self.module.trainer
        return [*trainer.optimizers, *(config.scheduler for config in trainer.lr_scheduler_configs)]

    def _save(self, optimizers: list[Any]) -> None:
        if self.checkpoints:
            with self.clock.paused():
                state = {
                    "seconds": self.clock.now() - self.began,
                    "module": self.module.state_dict(),
                    "optimizers": [part.state_dict() for part in optimizers],
                }
                self.checkpoints.save(self.step, state)
            self.saved_at = time.monotonic()


class _RunningProcesses(LightningEnvironment):
    """Shows Lightning each process of the existing group as a node with one device.

    Left to itself it would start processes, and under Slurm take over signals and resuming.
    """

    @property
    def creates_processes_externally(self) -> bool:
        return True

    def node_rank(self) -> int:
        return rank()

    def local_rank(self) -> int:
        return 0


class _DataParallel(DDPStrategy):
    """Modules average their own gradients, so of DDP's wrapper they need only equal starting weights."""

    def configure_ddp(self) -> None:
        assert self.model is not None
        for parameter in self.model.parameters():
            torch.distributed.broadcast(parameter.data, src=0)


def _strategy(device: torch.device) -> Strategy:
    return _DataParallel() if world_size() > 1 else SingleDeviceStrategy(device)
