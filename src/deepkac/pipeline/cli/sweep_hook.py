"""How a sweep begins and ends inside Hydra: its checks, its folder, and its share-out of the machine."""

import shlex
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

from hydra.core.utils import env_override
from hydra.experimental.callback import Callback
from omegaconf import OmegaConf, read_write
lazy import torch
lazy from joblib import effective_n_jobs
lazy from joblib.externals.loky.process_executor import TerminatedWorkerError
lazy from submitit.core.utils import UncompletedJobError

from deepkac.core.errors import InputError
from deepkac.core.training.signals import Interrupted, StopRequest
from deepkac.pipeline.config import plain, quoted, set_password_aside
from deepkac.pipeline.folder import (
    PLAN,
    RunFolder,
    RunRecord,
    sole_user,
    write_json,
)
from deepkac.pipeline.run.placement import launched_place
from deepkac.pipeline.terminal import explain, say
lazy from deepkac.pipeline.folder import Plan
lazy from deepkac.pipeline.sweep.space import SweepSpace
lazy from deepkac.pipeline.sweep.state import Sweep, Typed, current_command
lazy from deepkac.pipeline.sweep.submitit_jobs import sweeps_gpus, wait_for_queue
lazy from deepkac.pipeline.tracking.tracker import Tracker


class SweepCallback(Callback):
    def on_multirun_start(self, config: Any, **_: Any) -> None:
        typed, endings = current_command.get()
        try:
            endings.enter_context(_running(typed, config))
        except Exception as error:  # which Hydra would turn into a warning
            say(f"Error: {explain(error)}")
            sys.exit(1)


@contextmanager
def _running(typed: Typed, config: Any) -> Iterator[None]:
    if launched_place(config.trainer):
        raise InputError("Start a sweep without srun or torchrun, and add hydra/launcher=submitit_slurm.")
    if set_password_aside(config):  # each job reads the YAML again
        with read_write(config.hydra):
            config.hydra.overrides.task.append(quoted("tracking.uri", config.tracking.uri))
    path, grid, launcher = Path(config.hydra.sweep.dir), SweepSpace(config), config.hydra.launcher
    grid.check(on_this_machine="Slurm" not in launcher._target_)
    cores = _cores_per_job(launcher, grid.jobs or OmegaConf.select(config.hydra.sweeper, "n_jobs") or 1)
    with sole_user(path), env_override(sweeps_gpus()):
        if not typed.resumes:
            _create(path, typed, config, grid, cores)
        sweep = Sweep.open(path)
        grid.check_unchanged(sweep.jobs())
        sweep.clear_stop()
        Tracker(sweep.folder).start()
        say(f"Sweep in {path}" + (f", with {grid.jobs} jobs" if grid.jobs else ""))
        with StopRequest(sweep.stop).listening():
            try:
                yield
            except Interrupted as stop:
                sweep.stop(stop.signum)
            except UncompletedJobError, TerminatedWorkerError:  # how launchers say that a job was killed
                if "Slurm" in launcher._target_:
                    wait_for_queue(launcher, sweep)
                sweep.end(crashed=True)
                sys.exit(1)
            except BaseException:
                if not sweep.stopped_by():  # or else a launcher is complaining of the jobs that were stopped
                    sweep.end(crashed=True)
                    raise
            sweep.end()


def _create(path: Path, typed: Typed, config: Any, grid: SweepSpace, cores: int | None) -> None:
    words = [word for word in config.hydra.overrides.task if word.partition("=")[0] in grid.swept]
    record = RunRecord(
        name="sweep " + " ".join(words or grid.swept), tags={"command": shlex.join(typed.words)}
    )
    cfg = OmegaConf.create({"tracking": plain(config.tracking)})
    set_password_aside(cfg)
    RunFolder.create(path, record, cfg)
    swept = {key: grid.values[key] for key in grid.swept}
    write_json(path / PLAN, asdict(Plan(words=typed.words, swept=swept, jobs=grid.jobs, cores=cores)))


def _cores_per_job(launcher: Any, jobs: int) -> int | None:
    if "Joblib" in launcher._target_:
        jobs = launcher.n_jobs = min(jobs, effective_n_jobs(launcher.n_jobs))
    elif "LocalLauncher" not in launcher._target_:  # which starts all its jobs at once
        return None
    return max(1, torch.get_num_threads() // jobs)
