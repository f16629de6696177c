import os
import signal
import threading
from pathlib import Path

import pytest
import torch

from deepkac.core.noise import Noise

on_linux = pytest.mark.skipif(not Path("/proc/net/tcp").exists(), reason="reads /proc")


def listening_addresses(pid):
    """The hexadecimal addresses on which a process accepts TCP connections."""
    links = {os.path.realpath(file).rpartition("/")[2] for file in Path(f"/proc/{pid}/fd").iterdir()}
    rows = [
        line.split()
        for table in Path("/proc/net").glob("tcp*")
        for line in table.read_text().splitlines()[1:]
    ]
    return {row[1].partition(":")[0] for row in rows if row[3] == "0A" and f"socket:[{row[9]}]" in links}


def while_training(deepkac, action):
    """Call `action` with the id of rank 1's process, while the toy task waits at its third step."""

    def act():
        deepkac.wait_for("started-0")
        try:
            while not (pid := Path("started-0").read_text()):
                pass
            action(int(pid))
        finally:
            Path("started-1").touch()

    threading.Thread(target=act, daemon=True).start()


@on_linux
def test_two_ranks_draw_different_noise_listen_on_loopback_and_resume_together(deepkac):
    addresses, before = [], listening_addresses(os.getpid())

    def look_and_stop(follower):
        addresses.extend([listening_addresses(os.getpid()) - before, listening_addresses(follower)])
        os.kill(os.getpid(), signal.SIGTERM)

    while_training(deepkac, look_and_stop)
    deepkac.toy("trainer=cpu_ddp", "together=2", "hydra.run.dir=run", status=143)
    assert addresses[0] <= {"0100007F"}
    assert addresses[1] == {"0100007F"}
    steps = [path.stem.split("-")[2] for path in Path("run/checkpoints").iterdir()]
    assert steps == [steps[0]] * 2

    deepkac("resume", "run")
    draws = [float(Noise(0, "step", rank, step).normal(1)) for rank in (0, 1) for step in range(10)]
    assert len(set(draws)) == 20
    assert deepkac.read("run")["mean"] == pytest.approx(sum(draws) / 20, abs=1e-6)
    (run,) = deepkac.runs()
    assert run.info.status == "FINISHED"


def test_an_error_in_another_rank_is_the_runs_error(deepkac):
    ran = deepkac.toy("trainer=cpu_ddp", "fails=true", status=1)
    assert ran.err.endswith("Error: Rank 1 failed: The toy diverged.\n")
    assert [run.info.status for run in deepkac.runs()] == ["FAILED"]


def test_two_ranks_fit_and_solve_as_one_process_does(deepkac):
    for trainer in ("cpu", "cpu_ddp"):
        deepkac.toy("task._target_=everything.Everything", f"trainer={trainer}", f"hydra.run.dir={trainer}")
    one, two = deepkac.read("cpu"), deepkac.read("cpu_ddp")
    assert two["fit"] == pytest.approx(one["fit"], abs=1e-6)  # the order of the sums differs
    for solver in ("fixed_point", "random_time", "deep_bsde", "backward"):
        assert all(run["ranks_agree"] and run["half_widths_off"] < 2.5 for run in two[solver]), solver

    alone, together = (torch.tensor([run["log_error"] for run in runs["fixed_point"]]) for runs in (one, two))
    assert not torch.equal(alone, together)
    stderr = ((alone.var() + together.var()) / len(alone)).sqrt()
    assert together.mean() - alone.mean() < min(5 * stderr, 1.0)
