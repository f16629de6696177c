"""The default solver against its accuracy targets, the coverage of its intervals, and its growth with d.

    python scripts/bench_accuracy.py [targets] [unseen] [coverage] [scaling] [thorough] [--records FILE]

Seconds and GB are those of the whole command, for seed 0.
With --records, finished runs are kept in FILE and not repeated, so one run serves several tables.
"""

import argparse
import json
import math
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from unseen_equations import HELD_OUT, TUNING

import deepkac as dk
from deepkac.pde.accuracy import Scorer
from deepkac.pde.catalogue import EQUATIONS

TARGETS = {  # relative errors in the value, in u and in z
    "hjb": (3e-5, 1e-4, 5e-3),
    "barenblatt": (5e-5, 1e-4, 2e-3),
    "default_risk": (1e-4, None, None),
    "oscillating_square": (3e-4, 1e-3, 3e-3),
    "oscillating_inverse": (5e-5, 5e-4, 3e-3),
    "cir": (2e-3, 2e-3, 1e-2),
    "allen_cahn": (1e-4, 1e-3, 2e-2),
    "non_lipschitz": (5e-4, 3e-3, 6e-2),
    "riccati": (3e-4, 2e-3, 1.5e-2),
    "mixture": (1e-4, 5e-4, 1e-2),
    "basket_call": (5e-4, 1e-2, 5e-2),
    "digital": (1e-3, 2e-2, 2e-1),
    "hjb strength=10": (1e-4, 2e-4, 1e-2),
    "hjb strength=50": (1e-3, 2e-3, 5e-2),
    "hjb dim=1000": (3e-5, 1e-4, 2e-2),
    "oscillating_square dim=10 horizon=2.5": (2e-3, 3e-3, 5e-3),
}
UNSEEN = TUNING | HELD_OUT
MEASURES = ("value", "u", "z")
SEEDS, QUICK_SEEDS = range(3), range(6)


def by_command(row, effort, seed):
    """The whole command in a new process, with its wall time and peak memory."""
    name, *settings = row.split()
    words = [f"pde={name}", *(f"pde.{setting}" for setting in settings), f"effort={effort}", f"seed={seed}"]
    with tempfile.TemporaryDirectory() as folder:
        started = time.perf_counter()
        command = [sys.executable, "-m", "deepkac", *words, "hydra.run.dir=run"]
        child = subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        _, status, usage = os.wait4(child.pid, 0)
        if status:
            return {"refused": True}
        wall = time.perf_counter() - started
        return json.loads(Path(folder, "run/result.json").read_text()) | {
            "wall": wall,
            "gb": usage.ru_maxrss / 2**20,
        }


def by_library(row, effort, seed):
    name, *settings = row.split()
    arguments = {key: json.loads(value) for key, value in (setting.split("=") for setting in settings)}
    pde = UNSEEN[name] if name in UNSEEN else EQUATIONS[name](**arguments)
    try:
        solution = dk.solve(pde, effort=effort, seed=seed)
    except dk.NumericalError:
        return {"refused": True}
    return {
        "value": solution.value.mean,
        "interval": solution.value.interval,
        "reference": pde.reference.value.mean,
        "errors": Scorer(pde).errors(solution.answer, solution.value),
    }


class Runs:
    def __init__(self, records):
        self.records = records

    def __call__(self, row, effort, seed):
        key = [row, effort, seed]
        kept = [json.loads(line) for line in self.records.read_text().splitlines()]
        if found := [run for run in kept if run["key"] == key]:
            return found[0]
        is_timed = seed == 0 and effort != "quick" and row not in UNSEEN
        run = (by_command if is_timed else by_library)(*key) | {"key": key}
        with self.records.open("a") as file:
            print(json.dumps(run), file=file)
        return run


def rms(numbers):
    return math.sqrt(statistics.fmean(number**2 for number in numbers))


def half_width(run):
    return (run["interval"][1] - run["interval"][0]) / 2 / abs(run["reference"])


def covers(run):
    return run["interval"][0] <= run["reference"] <= run["interval"][1]


def error(runs, measure):
    return rms(run["errors"][measure] for run in runs) if measure in runs[0]["errors"] else None


def line(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def heading(*cells):
    print()
    line(*cells)
    line(*["---"] * len(cells))


def beside(measured, target):
    if measured is None or target is None:
        return "" if measured is None else f"{measured:.1e}"
    return f"{measured:.1e} ({target:.1e}{'' if measured <= target else ', missed'})".replace(".0e", "e")


def report(label, runs, goals, *extra):
    if any("refused" in run for run in runs):
        return line(label, "refused")
    errors = [beside(error(runs, measure), goal) for measure, goal in zip(MEASURES, goals, strict=True)]
    widest = beside(max(map(half_width, runs)), goals[0] and 5 * goals[0])
    return line(label, *errors, widest, *(f"{runs[0][name]:.{digits}f}" for name, digits in extra))


def targets(run):
    heading("Equation", "Value", "u", "z", "Half-width", "Seconds", "GB")
    for row, goals in TARGETS.items():
        report(f"`{row}`", [run(row, "default", seed) for seed in SEEDS], goals, ("wall", 0), ("gb", 1))


def unseen(run):
    heading("Equation", "Value", "u", "z", "Half-width")
    for row, pde in UNSEEN.items():
        label = f"`{row}`, d = {pde.dim}{', held out' * (row in HELD_OUT)}"
        report(label, [run(row, "default", 0)], [None] * 3)


def coverage(run):
    heading("Equation", "Covered", "Refused", "Median half-width / RMS error")
    everything, ratios = [], []
    for row in [*TARGETS, *UNSEEN]:
        quick = [run(row, "quick", seed) for seed in QUICK_SEEDS]
        default = [run(row, "default", seed) for seed in (SEEDS if row in TARGETS else [0])]
        groups = [[each for each in group if "refused" not in each] for group in (quick, default)]
        own = [half_width(each) / (error(group, "value") or 1e-16) for group in groups for each in group]
        answered, count = groups[0] + groups[1], len(quick + default)
        ratio = f"{statistics.median(own):.1f}" if own else ""
        line(f"`{row}`", f"{sum(map(covers, answered))} of {len(answered)}", count - len(answered), ratio)
        everything, ratios = everything + quick + default, ratios + own
    answered = [each for each in everything if "refused" not in each]
    covered = f"{sum(map(covers, answered))} of {len(answered)}"
    line("All", covered, len(everything) - len(answered), f"{statistics.median(ratios):.1f}")


def single_runs(run, rows, effort):
    heading("Equation", "Value", "u", "z", "Half-width", "Seconds", "GB")
    for row in rows:
        report(f"`{row}`", [run(row, effort, 0)], [None] * 3, ("wall", 0), ("gb", 1))


PARTS = {
    "targets": targets,
    "unseen": unseen,
    "coverage": coverage,
    "scaling": lambda run: single_runs(run, ["hjb", "hjb dim=1000", "hjb dim=10000"], "default"),
    "thorough": lambda run: single_runs(run, ["barenblatt", "hjb"], "thorough"),
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("parts", nargs="*", default=list(PARTS))
    parser.add_argument("--records", type=Path)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        records = options.records or Path(scratch, "records.jsonl")
        records.touch()
        for part in options.parts:
            PARTS[part](Runs(records))
