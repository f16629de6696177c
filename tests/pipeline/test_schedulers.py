"""What Slurm does to a job, played by hand. scripts/check_slurm.py has a real one do it."""

import atexit
import os
import signal
import time
from pathlib import Path

import pytest
from submitit.core.utils import UncompletedJobError

from deepkac.core.noise import Noise
from deepkac.core.training.signals import StopRequest
from deepkac.pipeline.folder import RunFolder
from deepkac.pipeline.sweep.state import Sweep
from deepkac.pipeline.sweep.submitit_jobs import reporting

LOCAL = "-cd", "conf", "task=toy", "-m", "hydra/launcher=submitit_local", "hydra.sweep.dir=sweep"


def worker(deepkac, process):
    deepkac.wait_for("started-0", process)
    while not (pid := Path("started-0").read_text()):
        pass
    return int(pid)


def mean_of(steps, ranks=1):
    draws = [float(Noise(0, "step", rank, step).normal(1)) for rank in range(ranks) for step in range(steps)]
    return pytest.approx(sum(draws) / len(draws), abs=1e-6)


def test_a_preempted_job_is_requeued_and_sees_all_the_sweeps_gpus(deepkac, monkeypatch):
    Path("slow").touch()
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "2,3")
    process = deepkac.start(*LOCAL, "steps=2000", "hydra.launcher.gpus_per_node=1")
    first = worker(deepkac, process)
    os.kill(first, signal.SIGTERM)
    while deepkac.read("sweep/0", "run.json")["status"] != "KILLED":
        time.sleep(0.05)
    assert list(Path("sweep/0/checkpoints").glob("*.pt"))
    Path("slow").unlink()
    os.kill(first, signal.SIGUSR2)
    output, _ = process.communicate(timeout=300)
    assert process.returncode == 0, output
    result = deepkac.read("sweep/0")
    assert (result["mean"], result["gpus"]) == (mean_of(2000), "2,3")
    assert result["pid"] != first
    assert [run.info.status for run in deepkac.runs()] == ["FINISHED"] * 2


def test_a_job_out_of_time_is_saved_first_and_is_no_success(deepkac, monkeypatch):
    deepkac.toy("-m", "hydra.sweep.dir=sweep", "tracking.enabled=false")
    job, events = RunFolder.open(Path("sweep/0")), []
    monkeypatch.setattr(atexit, "register", lambda *call: events.append(call))

    def refuse_to_requeue(*_):
        events.append("asked")
        raise UncompletedJobError

    before = signal.signal(signal.SIGUSR2, refuse_to_requeue)
    with reporting(job, Sweep.open(Path("sweep"))), StopRequest().listening(), StopRequest().deferring():
        signal.raise_signal(signal.SIGUSR2)
        job.record.status = "KILLED"
        events.append("saved")
    assert signal.signal(signal.SIGUSR2, before) is refuse_to_requeue
    assert events == ["saved", "asked", (os._exit, 1)]
    assert "timeout_min" in deepkac.read("sweep/0", "run.json")["error"]


def test_the_ranks_of_an_srun_share_a_folder_and_need_no_port(deepkac, monkeypatch):
    def srun(step, *words):
        slurm = {"JOB_ID": 7, "STEP_ID": step, "NTASKS": 2, "STEP_NUM_TASKS": 2, "STEP_NUM_NODES": 1}
        ranks = []
        for rank in (0, 1):
            for name, value in (slurm | {"PROCID": rank, "LOCALID": rank}).items():
                monkeypatch.setenv(f"SLURM_{name}", str(value))
            ranks.append(deepkac.start(*words))
        said = [process.communicate(timeout=300)[0] for process in ranks]
        assert ([process.returncode for process in ranks], said[1]) == ([0, 0], ""), said
        return said[0]

    Path("hpc_ckpt_1.ckpt").write_text("not a checkpoint")
    srun(0, "-cd", "conf", "task=toy", "trainer=cpu_ddp", "tracking.enabled=false")
    (folder,) = Path("outputs").iterdir()
    assert deepkac.read(folder)["mean"] == mean_of(10, ranks=2)
    assert srun(1, "resume", folder).startswith("mean")
    assert "without srun" in deepkac.toy("-m", "trainer=cpu_ddp", status=1).err
