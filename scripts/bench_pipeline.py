"""Times the command line around the mathematics: start-up, tracking, a sweep's overhead and its report.

Arguments choose among the parts start_up, sweep, logging and particles. With RELEASE_PYTHON set to the
interpreter of an environment that has another deepkac, the part side_by_side compares the main job's time.
"""

import csv
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from measuring import command, heading, line, seconds

TINY = ["pde.dim=3", "effort=quick", "solver.steps=2"]
JOBS = 10


def python(folder: str, code: str) -> float:
    return seconds(lambda: subprocess.run([sys.executable, "-c", code], cwd=folder, check=True))


def deepkac(folder: str, *words: str, status: int = 0) -> float:
    return command(folder, *words, status=status).seconds


def first_step(folder: str, *options: str) -> float:
    """From the command to the end of the first step of the main job, which is then stopped."""
    start = time.perf_counter()
    words = [sys.executable, "-m", "deepkac", "pde=hjb", "solver=fixed_point", *options]
    with subprocess.Popen(words, cwd=folder, stderr=subprocess.PIPE) as process:
        assert process.stderr is not None
        said = b""
        while b"training" not in said:
            if not (more := process.stderr.read(1)):
                sys.exit(said.decode())
            said += more
        elapsed = time.perf_counter() - start
        process.terminate()
        process.communicate()
    return elapsed


def sweep(folder: str) -> dict[str, float]:
    """The overhead is the time from one job's first step to the next one's, less the solve's own seconds."""
    deepkac(folder, "-m", *TINY, f"seed=range({JOBS + 2})", "hydra.sweep.dir=sweep")
    jobs = [Path(folder, "sweep", str(number)) for number in range(1, JOBS + 2)]  # job 0 warms caches
    first, last = (
        next(csv.DictReader((job / "history.csv").read_text().splitlines())) for job in jobs[::JOBS]
    )
    solving = sum(json.loads((job / "result.json").read_text())["seconds"] for job in jobs[:-1])
    return {
        "a sweep's overhead per job": (float(last["time"]) - float(first["time"]) - solving) / JOBS,
        f"deepkac report, {JOBS + 2} jobs": deepkac(folder, "report", "sweep"),
    }


def start_up(folder: str) -> dict[str, float]:
    return {
        "import deepkac": min(python(folder, "import deepkac") for _ in range(3)),
        "import deepkac; deepkac.solve": python(folder, "import deepkac; deepkac.solve"),
        "deepkac --help": min(deepkac(folder, "--help") for _ in range(3)),
        "a mistyped key": min(deepkac(folder, "pde.dmi=3", status=1) for _ in range(3)),
        "a mistyped key in a sweep": deepkac(folder, "-m", "seed=0,1", "pde.dmi=3", status=1),
        "first step, new store": first_step(folder),
        "first step, existing store": first_step(folder),
        "first step, no tracking": first_step(folder, "tracking.enabled=false"),
        "a bad value": min(deepkac(folder, "pde.dim=-3", status=1) for _ in range(3)),
        "a bad value that only the model can judge": deepkac(
            folder, "task=simulate", "sde.sigma=-1", status=1
        ),
    }


def logging(folder: str) -> dict[str, float]:
    """The solver's clock stands still for curves, MLflow and checkpoints, and the wall clock does not."""
    whole, exited = deepkac(folder, "pde=hjb", "solver=fixed_point", "hydra.run.dir=run"), time.time()
    first, *_, last = csv.DictReader(Path(folder, "run", "history.csv").read_text().splitlines())
    wall, solving = (float(last[key]) - float(first[key]) for key in ("time", "seconds"))
    ended = json.loads(Path(folder, "run", "run.json").read_text())["ended"]
    return {
        "the main job": whole,
        "  references, curves and logging": wall - solving,
        "  the last upload, and exit": exited - ended,
    }


def particles(folder: str) -> dict[str, float]:
    """100 steps of `linear`, so that the largest file has ten million rows."""
    times = {}
    for count in (1000, 10_000, 100_000):
        words = ["task=simulate", f"particles={count}", "steps=99", "format=csv", f"hydra.run.dir={count}"]
        times[f"simulate {count:,} particles into a CSV file"] = deepkac(folder, *words)
        times[f"fit its {100 * count:,} rows"] = deepkac(
            folder, "task=estimate", f"data.path={count}/paths.csv"
        )
    return times


def side_by_side(folder: str) -> dict[str, float]:
    """Medians of five turns each, in the order ABBA so that a drift in the machine's speed cancels."""
    pythons = {"this": sys.executable, "other": os.environ["RELEASE_PYTHON"]}
    times = {name: [] for name in pythons}
    for turn in range(5):
        for name in list(pythons)[:: (-1) ** turn]:
            store = f"tracking.uri=sqlite:///{name}.db"
            times[name].append(command(folder, "pde=hjb", store, python=pythons[name]).seconds)
    medians = {f"the main job, {name} deepkac": statistics.median(of) for name, of in times.items()}
    ours, theirs = medians.values()
    return medians | {"  their ratio": ours / theirs}


def main() -> None:
    parts = {part.__name__: part for part in (start_up, sweep, logging, particles)}
    if "RELEASE_PYTHON" in os.environ:
        parts["side_by_side"] = side_by_side
    heading("", "Seconds")
    for name in sys.argv[1:] or parts:
        with tempfile.TemporaryDirectory() as folder:
            for label, value in parts[name](folder).items():
                line(label, f"{value:.2f}")


if __name__ == "__main__":
    main()
