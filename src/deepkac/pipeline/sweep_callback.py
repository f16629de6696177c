"""How a sweep begins and ends inside Hydra: its checks, its folder, and its share-out of the machine."""

import shlex
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

from hydra.errors import HydraException
from hydra.experimental.callback import Callback
from omegaconf import OmegaConf

from deepkac.core.signals import Interrupted, StopRequest
from deepkac.pipeline.config import plain
from deepkac.pipeline.folder import (
    Record,
    RunFolder,
    sole_user,
    write_json,
)
from deepkac.pipeline.preflight import Grid
from deepkac.pipeline.sweep import PLAN, Plan, Sweep, Typed, current_command
from deepkac.pipeline.terminal import explain, say
from deepkac.pipeline.tracking import Tracker


class SweepCallback(Callback):
    def on_multirun_start(self, config: Any, **_: Any) -> None:
        typed, endings = current_command.get()
        try:
            endings.enter_context(_running(typed, config))
        except Exception as error:  # which Hydra would turn into a warning
            say(f"Error: {error if isinstance(error, HydraException) else explain(error)}")
            sys.exit(1)


@contextmanager
def _running(typed: Typed, config: Any) -> Iterator[None]:
    path, grid, launcher = Path(config.hydra.sweep.dir), Grid(config), config.hydra.launcher
    grid.check(on_this_machine="Slurm" not in launcher._target_)
    cores = _cores_per_job(launcher, grid.jobs or OmegaConf.select(config.hydra.sweeper, "n_jobs") or 1)
    path.mkdir(parents=True, exist_ok=True)
    with sole_user(path):
        if not typed.resumes:
            _create(path, typed, config, grid, cores)
        sweep = Sweep.open(path)
        sweep.clear_stop()
        Tracker(sweep.folder).start()
        say(f"Sweep in {path}" + (f", with {grid.jobs} jobs" if grid.jobs else ""))
        with StopRequest(sweep.stop).listening():
            try:
                yield
            except Interrupted as stop:
                sweep.stop(stop.signum)
            except BaseException:
                if not sweep.stopped_by():  # or else a launcher is complaining of the jobs that were stopped
                    sweep.end(crashed=True)
                    raise
            sweep.end()


def _create(path: Path, typed: Typed, config: Any, grid: Grid, cores: int | None) -> None:
    words = [word for word in config.hydra.overrides.task if word.partition("=")[0] in grid.swept]
    record = Record(name="sweep " + " ".join(words or grid.swept), tags={"command": shlex.join(typed.words)})
    RunFolder.create(path, record, OmegaConf.create({"tracking": plain(config.tracking)}))
    swept = {key: grid.values[key] for key in grid.swept}
    write_json(path / PLAN, asdict(Plan(words=typed.words, swept=swept, jobs=grid.jobs, cores=cores)))


def _cores_per_job(launcher: Any, jobs: int) -> int | None:
    import torch
    from joblib import effective_n_jobs

    if "Joblib" in launcher._target_:
        jobs = launcher.n_jobs = min(jobs, effective_n_jobs(launcher.n_jobs))
    elif "LocalLauncher" not in launcher._target_:  # which starts all its jobs at once
        return None
    return max(1, torch.get_num_threads() // jobs)
