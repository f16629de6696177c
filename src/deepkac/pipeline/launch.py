"""From a config that Hydra has composed to a job in its folder, alone or as part of a sweep."""

import math
import sys
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf

from deepkac.core.errors import choose
from deepkac.core.signals import Interrupted, StopRequest
from deepkac.pipeline.config import resolved
from deepkac.pipeline.early import check_values
from deepkac.pipeline.folder import FINISHED, KILLED, RECORD, Record, RunFolder, sole_user
from deepkac.pipeline.imports import load_libraries
from deepkac.pipeline.placement import launched_place
from deepkac.pipeline.sweep import Sweep
from deepkac.pipeline.terminal import aligned, command, exiting_on_errors, say

_USUAL = ("solve", "default", "cpu")  # choices that a run's name leaves out


def start(cfg: DictConfig) -> float | None:
    """Hydra's task function. In a sweep it returns the job's objective."""
    hydra: Any = HydraConfig.get()
    path = Path(hydra.runtime.output_dir)
    with exiting_on_errors():
        cfg = resolved(cfg, hydra)
        sweep = Sweep.open(Path(hydra.sweep.dir)) if hydra.mode == RunMode.MULTIRUN else None
        if sweep and not sweep.is_ours:
            StopRequest().listen()  # between jobs too: a worker that dies takes its pool's other jobs along
        if not sweep:  # whose jobs were checked before it began, or else fail one by one
            check_values(cfg)
        if _followed(cfg):
            return None
        load_libraries(cfg.tracking)
        with sole_user(path):
            if sweep:
                return _run_in_sweep(sweep, path, cfg, hydra)
            name = " ".join(choice for group, choice in cfg.choices.items() if choice not in _USUAL)
            _run_alone(RunFolder.create(path, Record(name=name), cfg))
    return None


def resume(path: Path) -> None:
    cfg = RunFolder.open(path).cfg
    if not _followed(cfg):
        load_libraries(cfg.tracking)
        with sole_user(path):
            _run_alone(RunFolder.open(path))


def _followed(cfg: DictConfig) -> bool:
    """If torchrun or srun made this process a rank other than 0, do that rank's work."""
    place = launched_place(cfg.trainer)
    if place is None or place.rank == 0:
        return False
    from deepkac.pipeline.processes import follow

    with StopRequest().listening():
        follow(place)
    return True


def _run_alone(folder: RunFolder) -> None:
    from deepkac.pipeline.job import Job

    job = Job(folder)
    try:
        job.run()
    finally:
        if folder.record.status == KILLED:
            say(f"{folder.record.error} To continue: {command('resume', folder.path)}")
    if folder.record.status != FINISHED:
        say(f"Error: {folder.record.error}")
        sys.exit(1)
    print(f"{folder.record.summary}\n\n{aligned(job.tracker.whereabouts())}")


def _run_in_sweep(sweep: Sweep, path: Path, cfg: DictConfig, hydra: Any) -> float:
    from deepkac.pipeline.devices import free_slot
    from deepkac.pipeline.job import Job

    worst = (
        -math.inf if OmegaConf.select(hydra.sweeper, "direction", default=None) == "maximize" else math.inf
    )
    if sweep.stopped_by():
        return worst
    record = sweep.job_record(hydra.overrides.task)
    earlier = RunFolder.open(path) if (path / RECORD).exists() else None
    if earlier and (earlier.record.sweep, earlier.record.labels) == (record.sweep, record.labels):
        folder = earlier  # the sweep is being resumed, or Slurm has requeued the job
    else:
        folder = RunFolder.create(path, record, cfg)
    record, is_parallel = folder.record, sweep.plan.cores is not None
    try:
        with free_slot(sweep.path) if is_parallel else nullcontext(0) as slot, sweep.stopping_this_job():
            Job(folder, cores=sweep.plan.cores, slot=slot, quiet=is_parallel).run()
    except Interrupted:
        if sweep.is_ours:
            raise
    finally:
        say(f"[{hydra.job.num}] {record.name}: {record.status.lower()}. {record.error or ''}".rstrip())
    if record.status != FINISHED:
        return worst
    value = choose("objective", str(record.objective), record.metrics | record.details)
    return worst if value is None or math.isnan(value) else value
