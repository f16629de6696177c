"""A sweep's jobs under submitit, on Slurm or on this machine."""

import atexit
import getpass
import os
import signal
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from omegaconf import DictConfig
lazy from submitit import JobEnvironment
lazy from submitit.core.utils import UncompletedJobError

from deepkac.core.training.signals import Interrupted, StopRequest
from deepkac.pipeline.folder import FINISHED, RunFolder
from deepkac.pipeline.sweep.state import POLL_SECONDS, Sweep
from deepkac.pipeline.tracking.tracker import Tracker

KILL_SECONDS = 60.0  # Slurm kills a cancelled job 30 s after its SIGTERM, unless a cluster says otherwise
_GPUS, _SWEEPS_GPUS = "CUDA_VISIBLE_DEVICES", "DEEPKAC_SWEEPS_GPUS"
_OUT_OF_TIME = (
    "Out of time. Raise hydra.launcher.timeout_min, or allow further allocations with "
    "hydra.launcher.max_num_timeout."
)


def is_submitit(launcher: DictConfig) -> bool:
    return "submitit" in launcher._target_


@contextmanager
def reporting(job: RunFolder, sweep: Sweep) -> Iterator[None]:
    """Have the scheduler requeue a job that it stops, and count none as a success that has not finished."""
    try:
        with _requeuing(sweep):
            yield
    except UncompletedJobError:
        job.record.error = _OUT_OF_TIME
        Tracker(job).finish()
    finally:
        if job.record.status != FINISHED and not isinstance(sys.exception(), SystemExit):
            atexit.register(os._exit, 1)  # only then, because the sweep waits for submitit's result


@contextmanager
def _requeuing(sweep: Sweep) -> Iterator[None]:
    """submitit's signal first stops the job as SIGTERM does, and reaches submitit once the work is saved.

    Slurm sends SIGTERM both to preempt a job and to cancel it, so the job then waits for what follows.
    """
    signum, is_due = JobEnvironment._usr_sig(), False

    def stop_first(*_: object) -> None:
        nonlocal is_due
        is_due = True
        if isinstance(listener := signal.getsignal(signal.SIGTERM), StopRequest) and not listener.signum:
            listener(signal.SIGTERM, None)

    requeue = signal.signal(signum, stop_first)
    try:
        yield
    except Interrupted:
        deadline = time.monotonic() + KILL_SECONDS
        while not (is_due or sweep.stopped_by()) and time.monotonic() < deadline:
            time.sleep(POLL_SECONDS)
        if callable(requeue) and not sweep.stopped_by():
            requeue(signum, None)
        raise
    finally:
        signal.signal(signum, requeue)


def wait_for_queue(launcher: DictConfig, sweep: Sweep) -> None:
    """Hydra stops waiting at the first job that Slurm cancels or kills, though the others run on."""
    files = Path(launcher.submitit_folder.partition("%")[0]).rglob("*_submitted.pkl")
    jobs = {file.name.removesuffix("_submitted.pkl") for file in files}
    words = ["squeue", "--noheader", "--array", "--format=%i", f"--user={getpass.getuser()}"]
    while jobs and not sweep.stopped_by():
        jobs &= set(subprocess.run(words, capture_output=True, text=True, check=False).stdout.split())
        time.sleep(5 * bool(jobs))


def sweeps_gpus() -> dict[str, str]:
    """Variables for `see_sweeps_gpus`."""
    return {_SWEEPS_GPUS: os.environ.get(_GPUS, "all")}


def see_sweeps_gpus() -> None:
    """submitit_local shows every job the same first GPUs. Jobs share out all of the sweep's by themselves."""
    if "SUBMITIT_LOCAL_JOB_ID" in os.environ:
        os.environ[_GPUS] = os.environ[_SWEEPS_GPUS]
        if os.environ[_GPUS] == "all":
            del os.environ[_GPUS]
