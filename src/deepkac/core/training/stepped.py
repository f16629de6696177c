"""The Lightning base of every deep solver and of the likelihood estimator."""

import time
import warnings
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor

from deepkac.core.devices import usable_device
from deepkac.core.noise import Noise
from deepkac.core.ranks import max_over_ranks, rank, world_size
from deepkac.core.storage.fingerprint import Fingerprint
from deepkac.core.training.checkpoints import Checkpoints
from deepkac.core.training.clock import Clock
from deepkac.core.training.signals import StopRequest
from deepkac.core.training.trainer import Callback, GuestTrainer, LightningModule, Logger, check_observers


@dataclass(frozen=True, kw_only=True)
class Runtime:
    """Where a computation runs and who watches it.

    Training is one epoch, whose batches each hold one or more steps. After each batch the module logs its
    diagnostics, such as `loss`, against the number of the step.

    Attributes:
        device: By default, that of x0 or of the paths.
        callbacks: Lightning's callbacks. `EarlyStopping` looks after each batch.
        loggers: Lightning's loggers.
        checkpoints: Where training is saved, and resumed from.
        clock: A result's `seconds` is a difference of `clock.now()`. A callback whose work should not count
            does it inside `with clock.paused():`.
    """

    device: str | torch.device | None = None
    callbacks: Sequence[Callback] = ()
    loggers: Sequence[Logger] = ()
    checkpoints: Checkpoints | None = None
    clock: Clock = field(default_factory=Clock)

    def __post_init__(self) -> None:
        self.clock.device = self.device or "cpu"
        check_observers(self.callbacks, self.loggers)


class SteppedModule(LightningModule):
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

    def configure_optimizers(self) -> Any:
        return []

    def fingerprint(self, probes: list[Tensor]) -> Fingerprint:
        """What tells this computation's checkpoints from another's. `probes` are a checkpoint's, if any."""
        start = torch.tensor(self.start()[2:], dtype=torch.float64)
        return Fingerprint({"seed": str(self.seed), "number of steps": str(self.steps), "start": start})

    def start(self) -> list[float]:
        """Numbers, taken before training, that change when the method itself does."""
        tensors = [*self.parameters(), *self.buffers()]
        return [self.steps, self.seed, *(float(tensor.detach().double().abs().sum()) for tensor in tensors)]

    def noise_at(self, step: int) -> Noise:
        return Noise(self.seed, "step", rank(), step, device=self.device, dtype=self.noise_dtype)

    def end_of_batch(self, first_step: int) -> int:
        return min(first_step + self.steps_per_batch, self.steps)

    def training_step(self, first_step: int) -> dict[str, Tensor]:
        for step in range(first_step, self.end_of_batch(first_step)):
            diagnostics = self.advance(step, self.noise_at(step))
        self.trainer.should_stop |= self.is_finished()
        assert isinstance(self.trainer, GuestTrainer)
        self.trainer.report(self, diagnostics, step)
        return dict(diagnostics)


def train(module: SteppedModule, runtime: Runtime) -> None:
    """Take the module's remaining steps, and leave it on the runtime's device.

    With checkpoints or several ranks, Ctrl-C and SIGTERM wait for the batch of steps to end and be saved.
    They are then delivered to the program's own handlers. Otherwise those handlers stay in place.
    """
    device = usable_device(runtime.device)
    keeper = _Keeper(module, runtime)
    with keeper.stop.deferring() if runtime.checkpoints or world_size() > 1 else nullcontext():
        batches = list(range(keeper.step, module.steps, module.steps_per_batch))
        GuestTrainer(device, [*runtime.callbacks, keeper], runtime.loggers).run(module, batches)
        keeper.finish()
    module.to(device)


class _Keeper(Callback):
    """Restores a module, saves it from time to time, and stops all ranks after the same batch."""

    def __init__(self, module: SteppedModule, runtime: Runtime) -> None:
        self.module, self.clock, self.checkpoints = module, runtime.clock, runtime.checkpoints
        self.stop, self.stopped = StopRequest(), False
        self.began, self.saved_at = self.clock.now(), time.monotonic()
        with self.clock.paused():
            self.restored = self._take_up(self.checkpoints) if self.checkpoints else None
        self.step = self.restored["step"] if self.restored else 0
        if self.restored:
            self.clock.add(self.restored["seconds"])

    def _take_up(self, checkpoints: Checkpoints) -> dict[str, Any] | None:
        """Load the saved state and return it. Of another version of the method, load only the weights."""
        self.start = self.module.start()
        if not (saved := checkpoints.next_call(self.module.fingerprint)):
            return None
        if _agree(saved["start"], self.start) and _fits(self.module.state_dict(), saved["module"]):
            self.module.load_state_dict(saved["module"])
            return saved
        weights = dict(self.module.named_parameters())
        if not weights or not _fits(weights, saved["module"]):
            raise checkpoints.mismatch("network" if weights else "data or model")
        self.module.load_state_dict({name: saved["module"][name] for name in weights}, strict=False)
        warnings.warn(
            f"The checkpoint in {checkpoints.folder} began from another network, or planned other steps, as "
            "when the method has changed since. This is a warm start: training begins again from its "
            "weights. Delete that folder for the numbers of a fresh run.",
            stacklevel=2,
        )
        return None

    def on_train_batch_start(self, trainer: Any, *_: Any) -> None:
        if self.restored:  # only now have the module's own set-up hooks all run
            self.module.load_state_dict(self.restored["module"])
            for part, state in zip(self._optimizers(), self.restored["optimizers"], strict=True):
                part.load_state_dict(state)
            self.restored = None

    def on_train_batch_end(self, trainer: Any, module: Any, outputs: Any, batch: int, _: int) -> None:
        self.step = self.module.end_of_batch(batch)
        signum = self.stop.signum
        due = self.checkpoints is not None and time.monotonic() - self.saved_at >= self.checkpoints.seconds
        if world_size() > 1:
            flags = torch.tensor([signum, due, trainer.should_stop], device=module.device)
            signum, due, trainer.should_stop = max_over_ranks(flags).tolist()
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
                    "start": self.start,
                    "module": dict(self.module.state_dict()),
                    "optimizers": [part.state_dict() for part in optimizers],
                }
                self.checkpoints.save(self.step, state)
            self.saved_at = time.monotonic()


def _agree(saved: list[float], new: list[float]) -> bool:
    """Up to rounding, because a requeued job may land on another kind of processor, or a later torch."""
    return len(saved) == len(new) and np.allclose(saved, new, rtol=1e-4, atol=1e-6, equal_nan=True)


def _fits(wanted: Mapping[str, Any], saved: Mapping[str, Any]) -> bool:
    return all(
        name in saved and getattr(saved[name], "shape", None) == getattr(value, "shape", None)
        for name, value in wanted.items()
    )
