"""From a config that Hydra has composed to a job in its folder, alone or as part of a sweep."""

import math
import signal
import sys
from collections.abc import Callable
from contextlib import chdir, nullcontext
from pathlib import Path
from typing import Any

from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf

from deepkac.core.errors import choose
from deepkac.core.training.signals import Interrupted, StopRequest
from deepkac.pipeline.config import resolved, set_password_aside
from deepkac.pipeline.folder import FINISHED, KILLED, RECORD, RunFolder, RunRecord, sole_user
from deepkac.pipeline.passwords import without_passwords
from deepkac.pipeline.run.placement import launched_place
from deepkac.pipeline.tasks.checks import check_values
from deepkac.pipeline.terminal import aligned, command, exiting_on_errors, say
lazy from deepkac.pipeline.devices import free_slot
lazy from deepkac.pipeline.run.execution import Execution
lazy from deepkac.pipeline.run.imports import load_libraries
lazy from deepkac.pipeline.run.ranks import dismissing_ranks, follow_launcher
lazy from deepkac.pipeline.sweep import submitit_jobs
lazy from deepkac.pipeline.sweep.state import Sweep

_USUAL = ("solve", "default", "cpu")  # choices that a run's name leaves out


def start(cfg: DictConfig) -> float | None:
    """Hydra's task function. In a sweep it returns the job's objective."""
    hydra: Any = HydraConfig.get()
    path = Path(hydra.runtime.output_dir)
    # Whatever hydra.job.chdir says, the store, the sweep and the data are found from where the user is.
    with chdir(hydra.runtime.cwd), exiting_on_errors():
        cfg = resolved(cfg, hydra)
        if hydra.mode == RunMode.MULTIRUN:  # whose jobs were checked before it began, or else fail one by one
            sweep = Sweep.open(Path(hydra.sweep.dir))
            if not sweep.is_ours:
                _become_worker(hydra)
            return _as_rank(cfg, path, lambda: _run_in_sweep(sweep, path, cfg, hydra))
        check_values(cfg)
        name = " ".join(choice for group, choice in cfg.choices.items() if choice not in _USUAL)
        record = RunRecord(name=name, works_in_folder=bool(hydra.job.chdir))
        return _as_rank(cfg, path, lambda: _run_alone(RunFolder.create(path, record, cfg)))


def resume(path: Path) -> None:
    _as_rank(RunFolder.open(path).cfg, path, lambda: _run_alone(RunFolder.open(path)))


def _become_worker(hydra: Any) -> None:
    if submitit_jobs.is_submitit(hydra.launcher):
        submitit_jobs.see_sweeps_gpus()
        signal.signal(signal.SIGINT, StopRequest())
    else:
        StopRequest().listen()  # between jobs too: a worker that dies takes its pool's other jobs along


def _as_rank[Result](cfg: DictConfig, path: Path, lead: Callable[[], Result]) -> Result | None:
    """Lead the job, unless torchrun or srun made this process a rank other than 0."""
    place = launched_place(cfg.trainer)
    if place and place.rank:
        follow_launcher(place, path)
        return None
    load_libraries(cfg.tracking)
    with dismissing_ranks(place, path) if place else nullcontext(), sole_user(path):
        return lead()


def _run_alone(folder: RunFolder) -> None:
    set_password_aside(folder.cfg)
    job = Execution(folder)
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
    worst = (
        -math.inf if OmegaConf.select(hydra.sweeper, "direction", default=None) == "maximize" else math.inf
    )
    if sweep.stopped_by():
        return worst
    record = sweep.job_record([without_passwords(word) for word in hydra.overrides.task])
    record.works_in_folder = bool(hydra.job.chdir)
    earlier = RunFolder.open(path) if (path / RECORD).exists() else None
    if earlier and (earlier.record.sweep, earlier.record.labels) == (record.sweep, record.labels):
        folder = earlier  # the sweep is being resumed, or Slurm has requeued the job
    else:
        folder = RunFolder.create(path, record, cfg)
    record, is_parallel = folder.record, sweep.plan.cores is not None
    try:
        with (
            submitit_jobs.reporting(folder, sweep)
            if submitit_jobs.is_submitit(hydra.launcher)
            else nullcontext(),
            free_slot(sweep.path) if is_parallel else nullcontext(0) as slot,
            sweep.stopping_this_job(),
        ):
            Execution(folder, cores=sweep.plan.cores, slot=slot, quiet=is_parallel).run()
    except Interrupted:
        if sweep.is_ours:
            raise
    finally:
        say(f"[{hydra.job.num}] {record.name}: {record.status.lower()}. {record.error or ''}".rstrip())
    if record.status != FINISHED:
        return worst
    value = choose("objective", str(record.objective), record.metrics | record.details)
    return worst if value is None or math.isnan(value) else value
