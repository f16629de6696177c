"""Writes one small file of every stored format, and what the installed deepkac reads from each.

    python tests/stored/write.py FOLDER

Run it once for each release, in that release's own environment, and never rewrite a folder.
"""

import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import chdir, suppress
from pathlib import Path

import pandas as pd
import pytorch_lightning as pl
from equations import OWN

import deepkac as dk
from deepkac.particles.catalogue import ckls, cucker_smale
from deepkac.pde import catalogue

SOLVE = ["pde=hjb", "pde.dim=2", "effort=quick", "network.width=8", "solver.paths=64", "solver.fits=4"]
PARTICLES = ["sde=linear", "particles=10", "steps=10"]


def narrow(name=None):
    return dk.Network(name=name, width=8)


def solutions():
    small = {"steps": 60, "dates": 3, "batch": 64}
    solvers = {
        "fixed_point": dk.FixedPoint(steps=8, paths=64, fits=8, network=narrow()),
        "fixed_point_random_time": dk.RandomTimeFixedPoint(
            rounds=12, points=64, final_samples=1024, network=narrow()
        ),
        **{
            f"deep_bsde-{name}": dk.DeepBSDE(network=narrow(name), **small)
            for name in ("merged_residual", "per_step", "lstm")
        },
        "backward": dk.Backward(steps_per_date=20, dates=3, batch=64, network=narrow()),
        "multilevel_picard": dk.MultilevelPicard(replicates=16),
    }
    jobs = {name: (catalogue.hjb(dim=2), solver) for name, solver in solvers.items()}
    jobs |= {name: (pde, dk.FixedPoint(network=narrow())) for name, pde in OWN.items()}
    for name, (pde, solver) in jobs.items():
        solution = dk.solve(pde, solver=solver, effort="quick")
        solution.save(f"solutions/{name}.pt")
        known = {key: getattr(solution, key) for key in ("raw_value", "seconds", "diagnostics", "gives")}
        known |= {key: vars(getattr(solution, key)) for key in ("value", "driverless_value")}
        if solution.gives == "a function":
            known |= {key: getattr(solution, key)(0.5, [0.3, -0.2]).tolist() for key in ("u", "z")}
        yield name, known


def trajectories():
    simulated = dk.simulate(
        cucker_smale(),
        particles=3,
        steps=4,
        horizon=1.0,
        replicates=2,
        record={"mean": lambda s, p: s.law.mean},
    )
    table = pd.DataFrame({"day": pd.date_range("2020-01-30", periods=4), "=a": [1, 2, None, 4], "b": 0.5})
    for name, paths in {
        "simulated": simulated,
        "dated": dk.read_paths(table, time="day", time_unit="week"),
    }.items():
        for suffix in ("npz", "parquet", "csv"):
            paths.save(f"trajectories/{name}.{suffix}")
        yield name, {"times": paths.times.tolist(), "values": paths.values.tolist(), "names": paths.names}


class Stop(pl.Callback):
    def on_train_batch_end(self, *_):
        os.kill(os.getpid(), signal.SIGINT)


def stopped_fit():
    paths = dk.simulate(ckls(), particles=10, steps=30, horizon=1.0)
    paths.save("stopped_fit/paths.npz")
    with suppress(KeyboardInterrupt):
        dk.fit(
            ckls(), paths, runtime=dk.Runtime(callbacks=[Stop()], checkpoints=dk.Checkpoints("stopped_fit"))
        )
    return {name: estimate.mean for name, estimate in dk.fit(ckls(), paths).parameters.items()}


def command(*words, until=None):
    """Run deepkac to its end, or send SIGTERM once a file that matches `until` exists."""
    process = subprocess.Popen([sys.executable, "-m", "deepkac", *words, "trainer.threads=1"])
    while until and process.poll() is None and not list(Path().glob(until)):
        time.sleep(0.005)
    if until:
        process.terminate()
    assert process.wait() == (143 if until else 0)


def folders():
    command(*SOLVE, "solver.steps=4", "hydra.run.dir=solved")
    command("task=estimate", *PARTICLES, "hydra.run.dir=estimated")
    command("task=simulate", *PARTICLES, "hydra.run.dir=simulated")
    long = [*SOLVE, "solver.steps=40", "trainer.checkpoint_seconds=0.2"]
    command(*long, "hydra.run.dir=stopped", until="stopped/checkpoints/call*")
    command("-m", *SOLVE, "solver.steps=4", "seed=0,1", "hydra.sweep.dir=sweep")
    command(
        "-m", *long, "seed=0,1", "hydra.sweep.dir=stopped_sweep", until="stopped_sweep/0/checkpoints/call*"
    )
    command(*long, "hydra.run.dir=whole")
    result = json.loads(Path("whole/result.json").read_text())
    shutil.rmtree("whole")
    return {key: result[key] for key in ("value", "interval", "raw_value")}


def main(target):
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
        expected = {
            "solutions": dict(solutions()),
            "trajectories": dict(trajectories()),
            "stopped_fit": stopped_fit(),
            "stopped": folders(),
        }
        Path("expected.json").write_text(json.dumps(expected) + "\n")
        places = {os.getcwd(): "/study", str(Path(dk.__file__).parents[2]): "/deepkac"}
        for file in (file for kind in ("json", "yaml") for file in Path().rglob(f"*.{kind}")):
            for real, shown in places.items():
                file.write_text(file.read_text().replace(real, shown))
        shutil.copytree(".", target, ignore=shutil.ignore_patterns("mlflow.db*", "mlartifacts"))


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
