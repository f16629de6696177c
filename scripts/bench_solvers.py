"""The solvers side by side, from sweeps of the command line at quick effort, with one job on each core.

    python scripts/bench_solvers.py [step] [small] [large] [picard] [comparison]

`comparison` is all of `experiment=comparison`, or as much of it as an hour allows.
"""

import signal
import subprocess
import sys
import time
from pathlib import Path

from measuring import heading, in_parallel, line, short
from presets import problem_and_solver, train_only

import deepkac as dk
from deepkac.pde.catalogue import EQUATIONS
from deepkac.pipeline.folder import FAILED, FINISHED
from deepkac.pipeline.run.threads import using_threads
from deepkac.pipeline.sweep.state import Sweep

FOLDER, HOUR = Path("outputs/bench"), 3600
ERRORS = {"Raw value": "error/raw_value", "Value": "error/value", "u": "error/u", "z": "error/z"}


def sweep(name, *words):
    """The records of the jobs that ended within an hour."""
    folder = (FOLDER / f"{name}-{time.time_ns()}").resolve()
    folder.mkdir(parents=True)
    words = [*words, "effort=quick", "hydra/launcher=joblib", "hydra.sweep.dir=sweep"]
    started = time.perf_counter()
    with (folder / "log.txt").open("w") as log:
        process = subprocess.Popen(
            [sys.executable, "-m", "deepkac", *words], cwd=folder, stdout=log, stderr=log
        )
        try:
            process.wait(HOUR)
        except subprocess.TimeoutExpired:
            process.send_signal(signal.SIGTERM)
            process.wait()
    opened = Sweep.open(folder / "sweep")
    records = [job.record for job in opened.jobs() if job.record.status in (FINISHED, FAILED)]
    finished = [record for record in records if record.status == FINISHED]
    covered = sum(
        abs(record.metrics["value"] - record.details["reference"]) <= record.metrics["half_width"]
        for record in finished
    )
    minutes = (time.perf_counter() - started) / 60
    print(
        f"\n{len(records)} of {opened.plan.jobs} jobs ended in {minutes:.1f} minutes. "
        f"{len(finished)} gave an interval, and {covered} of those held the true value."
    )
    return records


def cell(record, *metrics):
    if record is None or record.status != FINISHED:
        return "not run" if record is None else "refused"
    found = record.metrics | {"half_width": record.metrics["half_width"] / abs(record.details["reference"])}
    return " / ".join(
        f"{found[name]:.0f}" if name == "seconds" else short(found[name]) for name in metrics if name in found
    )


def listing(records, key):
    heading(key.capitalize(), *ERRORS, "Half-width", "Seconds")
    for record in records:
        line(
            f"`{record.labels[key]}`",
            *(cell(record, name) for name in [*ERRORS.values(), "half_width", "seconds"]),
        )


def small():
    listing(sweep("small", "experiment=comparison", "pde=hjb", "pde.dim=10"), "method")


def large():
    listing(sweep("large", "-m", "pde=hjb", "pde.dim=1000", "solver=glob(*)"), "solver")


def comparison():
    records = {(r.labels["method"], r.labels["pde"]): r for r in sweep("comparison", "experiment=comparison")}
    methods, equations = (list(dict.fromkeys(axis)) for axis in zip(*records, strict=True))
    tables = {
        "Raw value / value": ["error/raw_value", "error/value"],
        "u / z": ["error/u", "error/z"],
        "Half-width / seconds": ["half_width", "seconds"],
    }
    for title, metrics in tables.items():
        heading(title, *(f"`{name}`" for name in equations))
        for method in methods:
            line(f"`{method}`", *(cell(records.get((method, name)), *metrics) for name in equations))


def step(steps=300):
    heading("Deep BSDE on hjb, original settings, one thread", "ms a step")
    with using_threads(1):
        for dtype in ("float64", "float32"):
            words = ["experiment=deep_bsde_original", f"pde.dtype={dtype}"]
            train_only(*problem_and_solver(*words, "solver.steps=20"))
            _, seconds = train_only(*problem_and_solver(*words, f"solver.steps={steps}"))
            line(dtype, f"{1000 * seconds / steps:.1f}")


def picard_covers(name, seed):
    pde = EQUATIONS[name]()
    try:
        low, high = dk.solve(pde, solver="multilevel_picard", effort="quick", seed=seed).value.interval
    except dk.NumericalError:
        return None
    return low <= pde.reference.value.mean <= high


def picard(seeds=6):
    """Its interval is its own, so it is checked apart, on the equations that are sampled exactly."""
    heading("Multilevel Picard on", "Covered", "Refused")
    for name, make in EQUATIONS.items():
        if make().reference and make().process.exact:
            found = in_parallel(picard_covers, [(name, seed) for seed in range(seeds)])
            line(f"`{name}`", f"{found.count(True)} of {seeds - found.count(None)}", found.count(None))


if __name__ == "__main__":
    parts = {part.__name__: part for part in (step, small, large, picard, comparison)}
    for chosen in sys.argv[1:] or parts:
        parts[chosen]()
