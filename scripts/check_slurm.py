"""Runs the pipeline on a real Slurm of one node: a sweep, srun, preemption, a time limit and scancel.

    apt-get install slurmctld slurmd slurm-client iproute2
    sudo .venv/bin/python scripts/check_slurm.py [CHECK ...]

The cluster lives in a scratch folder, and in network and process namespaces of its own, whose only
interface is loopback. So it meets no other Slurm, and nothing of it outlives this script.
"""

import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import chdir
from pathlib import Path

STUDY = Path(__file__).resolve().parents[1] / "tests" / "pipeline" / "study"
DEEPKAC = [sys.executable, "-m", "deepkac"]
TOY = [*DEEPKAC, "--config-dir", "conf", "task=toy", "trainer.threads=1"]
SWEEP = ["-m", "hydra/launcher=submitit_slurm", "hydra.sweep.dir=sweep", "hydra.launcher.partition=low"]
LONG = "steps=4000"  # 200 s while the file `slow` exists

CLUSTER = """\
ClusterName=check
SlurmctldHost={host}(127.0.0.1)
SlurmUser=root
AuthType=auth/munge
AuthInfo=socket={root}/munge,cred_expire=10
StateSaveLocation={root}/state
SlurmdSpoolDir={root}/spool
SlurmctldPidFile={root}/slurmctld.pid
SlurmdPidFile={root}/slurmd.pid
SlurmdParameters=config_overrides
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
MpiDefault=none
KillWait=10
PreemptType=preempt/partition_prio
PreemptMode=CANCEL
NodeName={host} NodeAddr=127.0.0.1 CPUs=4
PartitionName=low Nodes=ALL Default=YES PriorityTier=1 GraceTime=60
PartitionName=high Nodes=ALL PriorityTier=2
"""
# submitit follows jobs with sacct, which needs a database. squeue remembers them for long enough.
SACCT = "#!/bin/sh\necho 'JobID|State|NodeList'\nexec squeue -h -r --states=all -o '%i|%T|%N'\n"


def output(*words):
    return subprocess.run(words, capture_output=True, text=True, check=False).stdout


def start(*words):
    return subprocess.Popen(words, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)


def ends(process, status):
    said = process.communicate(timeout=600)[0]
    assert (process.returncode, "Traceback" in said) == (status, False), said
    return said


def wait_until(condition):
    deadline = time.monotonic() + 400
    while not condition():
        assert time.monotonic() < deadline, output("squeue", "--states=all")
        time.sleep(0.5)


def read(folder, name="run.json"):
    return json.loads(Path(folder, name).read_text())


def jobs():
    """The states of the sweep's Slurm jobs, by id."""
    ids = {path.name for path in Path("sweep/.submitit").iterdir()}
    rows = map(str.split, output("squeue", "-h", "-r", "--states=all", "-o", "%i %T").splitlines())
    return {job: state for job, state in sorted(rows) if job in ids}


def final_states():
    wait_until(lambda: not output("squeue", "-h"))
    return list(jobs().values())


def slow_sweep(*words):
    Path("slow").touch()
    process = start(*TOY, *SWEEP, *words)
    wait_until(lambda: Path("started-0").exists() or process.poll() is not None)
    assert process.poll() is None, process.stdout.read()
    return process


def assert_as_if_never_stopped(*words):
    ends(start(*TOY, *words, "hydra.run.dir=whole", "tracking.enabled=false"), 0)
    assert read("sweep/0", "result.json")["mean"] == read("whole", "result.json")["mean"]


def sweep():
    """Each job's outcome reaches Slurm, its folder and MLflow."""
    said = ends(start(*TOY, "fails=false,true", *SWEEP), 1)
    assert "Jobs not finished: 1" in said
    assert final_states() == ["COMPLETED", "FAILED"]
    records = [read(f"sweep/{job}") for job in (0, 1)]
    assert [(record["status"], record["all_sent"]) for record in records] == [
        ("FINISHED", True),
        ("FAILED", True),
    ]


def srun():
    """Two steps of one job solve at once, on two ranks each, beside a stray checkpoint of Lightning's."""
    Path("hpc_ckpt_1.ckpt").write_text("not a checkpoint")
    solve = " ".join(
        [*DEEPKAC, "pde.dim=3 effort=quick solver.steps=4 solver.fits=4 trainer=cpu_ddp trainer.threads=1"]
    )
    step = f"srun -n 2 --overlap {solve}"
    ends(start("salloc", "-n", "4", "sh", "-c", f"{step} & {step} && wait $!"), 0)
    first, second = Path("outputs").iterdir()
    assert read(first, "result.json")["value"] == read(second, "result.json")["value"]
    low, high = read(first, "result.json")["interval"]
    assert low < read(first, "result.json")["reference"] < high
    assert "value u(0, x0)" in ends(start("srun", "-n", "2", *DEEPKAC, "resume", str(first)), 0)


def preemption():
    """A job of two ranks makes way for an urgent one, is requeued, and ends with the same bits."""
    limits = "hydra.launcher.tasks_per_node=2", "hydra.launcher.timeout_min=60"
    process = slow_sweep("trainer=cpu_ddp", "steps=200", *limits)
    ends(start("srun", "--partition=high", "-n", "4", "rm", "-f", "slow"), 0)
    ends(process, 0)
    assert final_states() == ["COMPLETED"]
    assert "Restarts=1" in output("scontrol", "show", "job", *jobs())
    assert_as_if_never_stopped("trainer=cpu_ddp", "steps=200")


def time_limit():
    """A job out of time is saved and is no success, and `resume` submits it again."""
    limits = "hydra.launcher.timeout_min=2", "hydra.launcher.signal_delay_s=30"
    assert "resume sweep" in ends(slow_sweep(LONG, *limits), 1)
    assert final_states() == ["FAILED"]
    assert (read("sweep/0")["status"], "timeout_min" in read("sweep/0")["error"]) == ("KILLED", True)
    Path("slow").unlink()
    ends(start(*DEEPKAC, "resume", "sweep"), 0)
    assert_as_if_never_stopped(LONG)


def scancel():
    """A cancelled job is saved and not requeued, and the sweep waits for its other job."""
    process = slow_sweep(LONG, "seed=0,1")
    output("scancel", next(iter(jobs())))
    time.sleep(60)
    assert process.poll() is None, process.stdout.read()
    Path("slow").unlink()
    assert "Jobs not finished: 1" in ends(process, 1)
    assert final_states() == ["CANCELLED", "COMPLETED"]
    assert [read(f"sweep/{job}")["status"] for job in (0, 1)] == ["KILLED", "FINISHED"]
    assert read("sweep/0")["all_sent"]
    assert list(Path("sweep/0/checkpoints").glob("*.pt"))


def start_cluster(root):
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    # With 127.0.0.1 as its only address, a machine resolves no IPv4 name for Slurm.
    subprocess.run(["ip", "address", "add", "127.0.0.2/8", "dev", "lo"], check=True)
    (root / "slurm.conf").write_text(CLUSTER.format(host=socket.gethostname().partition(".")[0], root=root))
    for name, content, mode in [("sacct", SACCT.encode(), 0o755), ("key", os.urandom(128), 0o600)]:
        (root / name).write_bytes(content)
        (root / name).chmod(mode)
    os.environ.update(SLURM_CONF=str(root / "slurm.conf"), PATH=f"{root}:{os.environ['PATH']}")
    files = [f"--{kind}-file={root}/{kind}" for kind in ("key", "pid", "log", "seed")]
    subprocess.run(["munged", "--force", f"--socket={root}/munge", *files], check=True)
    for daemon in ("slurmctld", "slurmd"):
        subprocess.run([daemon, "-L", root / f"{daemon}.log"], check=True)
    wait_until(lambda: "idle" in output("sinfo"))


def main():
    checks = {check.__name__: check for check in (sweep, srun, preemption, time_limit, scancel)}
    if "DEEPKAC_IN_NAMESPACES" not in os.environ:
        os.environ["DEEPKAC_IN_NAMESPACES"] = "1"
        # A shell is the first process there, to reap what the daemons leave.
        alone = ["unshare", "--net", "--pid", "--mount-proc", "--kill-child", "sh", "-c", '"$@"; exit', "sh"]
        os.execvp("unshare", [*alone, sys.executable, *sys.argv])
    root = Path(tempfile.mkdtemp(prefix="slurm-"))
    start_cluster(root)
    print(f"{output('sinfo', '--version').strip()}, in {root}", flush=True)
    for name in sys.argv[1:] or checks:
        with chdir(shutil.copytree(STUDY, root / name)):
            checks[name]()
        print(f"passed: {name}. {checks[name].__doc__}", flush=True)
    shutil.rmtree(root)  # kept after a failure, for its logs


if __name__ == "__main__":
    main()
