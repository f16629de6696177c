"""Lightning's Trainer as a guest in another program.

The stock one saves and restores the global generators, sets torch's anomaly flag, installs signal handlers,
turns Ctrl-C into an exit, asks for GPUs in a CPU job, reads PL_* and SLURM_* variables, and talks. Hiding
all that for the length of a call would change the process for its other threads, so this one never does it.
"""

import inspect
from collections.abc import Callable, Mapping, Sequence
from types import FunctionType, SimpleNamespace
from typing import Any

import torch
from torch.utils._pytree import tree_structure

from deepkac.core.errors import InputError, choose
from deepkac.core.ranks import rank, world_size
from deepkac.core.training.host import tidy_import

with tidy_import():
    import pytorch_lightning as pl
    from pytorch_lightning.accelerators import CPUAccelerator
    from pytorch_lightning.callbacks import Checkpoint, EarlyStopping, ProgressBar
    from pytorch_lightning.loops import _FitLoop
    from pytorch_lightning.plugins.environments import LightningEnvironment
    from pytorch_lightning.strategies import DDPStrategy, SingleDeviceStrategy
    from pytorch_lightning.trainer import call, setup
    from pytorch_lightning.trainer.connectors.logger_connector import _LoggerConnector
    from pytorch_lightning.trainer.connectors.signal_connector import _SignalConnector
    from pytorch_lightning.trainer.states import TrainerFn, TrainerStatus
    from pytorch_lightning.utilities import CombinedLoader

# Other modules take these from here, so that Lightning is imported in one place.
Callback = pl.Callback
LightningModule = pl.LightningModule
Logger = pl.loggers.Logger


def check_observers(callbacks: Any, loggers: Any) -> None:
    for name, parts, kind in (("callbacks", callbacks, Callback), ("loggers", loggers, Logger)):
        if not isinstance(parts, Sequence):
            raise InputError(f"{name} must be a list; got a {type(parts).__name__}.")
        for part in parts:
            if not isinstance(part, kind):
                raise InputError(
                    f"{name} must be instances of pytorch_lightning's {kind.__name__}; got {part!r}. Import "
                    "from pytorch_lightning, and not from lightning.pytorch."
                )
            if isinstance(part, Checkpoint):
                raise InputError(
                    f"{type(part).__name__} would write files that cannot be resumed from. Use "
                    "dk.Runtime(checkpoints=dk.Checkpoints(folder)); the command line does so by itself."
                )


class GuestTrainer(pl.Trainer):
    """Makes one pass over a list of batches on one device, in each process of `deepkac.core.ranks`."""

    def __init__(
        self, device: torch.device, callbacks: Sequence[Callback], loggers: Sequence[Logger]
    ) -> None:
        self._stoppers = [callback for callback in callbacks if isinstance(callback, EarlyStopping)]
        for stopper in self._stoppers:  # a solve may train more than once
            stopper.wait_count, stopper.best_score = (
                0,
                torch.tensor(torch.inf if stopper.mode == "min" else -torch.inf),
            )
        self._is_watched = bool(loggers) or len(callbacks) > 1
        _initialise(
            self,
            accelerator=_AnyDevice(),
            devices=[device],
            num_nodes=world_size(),
            strategy=_DataParallel() if world_size() > 1 else SingleDeviceStrategy(device),
            plugins=[_RunningProcesses()],
            max_epochs=1,
            callbacks=list(callbacks),
            logger=list(loggers) if rank() == 0 else [],
            log_every_n_steps=1,
            enable_checkpointing=False,
            enable_progress_bar=any(isinstance(callback, ProgressBar) for callback in callbacks),
            enable_model_summary=False,
            use_distributed_sampler=False,
            inference_mode=False,
        )

    def run(self, module: pl.LightningModule, batches: list[int]) -> None:
        """`fit`, without its search for Slurm's checkpoints and its exit on Ctrl-C."""
        self.strategy.connect(module)
        self._has_batches = bool(batches)
        self.state.fn, self.state.status, self.training = TrainerFn.FITTING, TrainerStatus.RUNNING, True
        self._data_connector.attach_data(module, train_dataloaders=_Batches(batches))
        try:
            self._run(module)
        except BaseException as error:
            call._interrupt(self, error)
            self._teardown()
            raise

    def report(self, module: pl.LightningModule, diagnostics: Mapping[str, torch.Tensor], step: int) -> None:
        """Give a batch's diagnostics to the loggers and callbacks, which would count batches and epochs."""
        if self._is_watched:
            self.fit_loop.epoch_loop._batches_that_stepped = step
            module.log_dict(diagnostics, batch_size=1)
            for stopper in self._stoppers:
                choose("metric for EarlyStopping", stopper.monitor, self.callback_metrics)
                stopper._run_early_stopping_check(self)

    def _run_stage(self) -> None:
        if self.strategy.root_device.type == "cpu":
            for optimizer in self.optimizers:  # torch's would open the GPU at every step, to ask about graphs
                vars(optimizer)["_accelerator_graph_capture_health_check"] = lambda: None
        self.lightning_module.zero_grad()
        if self._has_batches:
            self.fit_loop.run()


class _Batches(CombinedLoader):
    """One list. The constructor would find that out by a call that torch warns about."""

    def __init__(self, batches: list[int]) -> None:
        self._iterables, self._flattened, self._spec = batches, [batches], tree_structure(0)
        self._mode, self._iterator, self._limits = "max_size_cycle", None, None


class _OnePass(_FitLoop):
    @property
    def done(self) -> bool:
        return self.epoch_progress.current.completed > 0 or self.trainer.should_stop

    def _warn_if_modules_in_eval_mode(self) -> None:
        pass


class _NoSignals(_SignalConnector):
    def register_signal_handlers(self) -> None:
        pass


class _GivenLoggers(_LoggerConnector):
    def configure_logger(self, logger: Any) -> None:
        self.trainer.loggers = logger


class _AnyDevice(CPUAccelerator):
    """Takes a device of any kind as it is. Lightning's own would make a GPU the program's current one."""

    def setup_device(self, device: torch.device) -> None:
        pass

    @staticmethod
    def parse_devices(devices: Any) -> Any:
        return devices

    @staticmethod
    def get_parallel_devices(devices: Any) -> Any:
        return devices


class _RunningProcesses(LightningEnvironment):
    """Shows Lightning each process of the existing group as a node with one device, so it starts none."""

    @property
    def creates_processes_externally(self) -> bool:
        return True

    def node_rank(self) -> int:
        return rank()

    def local_rank(self) -> int:
        return 0

    def teardown(self) -> None:
        """WORLD_SIZE is not Lightning's to delete."""


class _DataParallel(DDPStrategy):
    """Modules average their own gradients, so of DDP's wrapper they need only equal starting weights."""

    def setup_distributed(self) -> None:
        """The group exists, and the global generators stay as they are."""

    def configure_ddp(self) -> None:
        assert self.model is not None
        for parameter in self.model.parameters():
            torch.distributed.broadcast(parameter.data, src=0)


def _with_names(function: FunctionType, **names: Any) -> Callable[..., None]:
    """A copy of a function that sees other values under some global names. The original is untouched."""
    copy = FunctionType(function.__code__, function.__globals__ | names, closure=function.__closure__)
    copy.__defaults__, copy.__kwdefaults__ = function.__defaults__, function.__kwdefaults__
    return copy


# Trainer.__init__ has no option for these parts, and its wrapper reads the PL_TRAINER_* variables.
_initialise = _with_names(
    inspect.unwrap(pl.Trainer.__init__),
    setup=SimpleNamespace(vars(setup), _log_device_info=lambda trainer: None),
    _FitLoop=_OnePass,
    _LoggerConnector=_GivenLoggers,
    _SignalConnector=_NoSignals,
)
