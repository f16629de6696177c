"""The default solver against its accuracy targets, the coverage of its intervals, and its growth with d.

    python scripts/bench_accuracy.py [unseen] [targets] [coverage] [stated] [scaling] [thorough]
    python scripts/bench_accuracy.py release --python OLD_ENVIRONMENT/bin/python

Seconds and GB are those of the whole command, for seed 0, with nothing else running.
"""

import argparse
import json
import math
import statistics
import sys
import tempfile
from dataclasses import asdict
from pathlib import Path

import unseen_equations
from measuring import command, heading, in_parallel, line, short
from unseen_equations import HELD_OUT, UNSEEN

import deepkac as dk
from deepkac.pde import catalogue
from deepkac.pde.accuracy import Scorer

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
MEASURES = ("value", "u", "z")
SEEDS, QUICK_SEEDS = range(3), range(6)


def by_command(row, effort, seed, python=sys.executable):
    """The whole command in a new process, with its wall time and peak memory."""
    name, *settings = row.split()
    words = [f"pde={name}", *(f"pde.{setting}" for setting in settings), f"effort={effort}", f"seed={seed}"]
    with tempfile.TemporaryDirectory() as folder:
        ran = command(folder, *words, "hydra.run.dir=run", status=None, python=python)
        if ran.status:
            return {"refused": True}
        return json.loads(Path(folder, "run/result.json").read_text()) | {
            "wall": ran.seconds,
            "gb": ran.gigabytes,
        }


def by_library(row, effort, seed):
    name, *settings = row.split()
    arguments = {key: json.loads(value) for key, value in (setting.split("=") for setting in settings)}
    # Through its module, so that a worker imports the equations, which cannot be sent to it.
    pde = unseen_equations.UNSEEN.get(name) or catalogue.EQUATIONS[name](**arguments)
    try:
        solution = dk.solve(pde, effort=effort, seed=seed)
    except dk.NumericalError:
        return {"refused": True}
    return {
        "value": solution.value.mean,
        "interval": solution.value.interval,
        "reference": pde.reference.value.mean,
        "accuracy": asdict(solution.accuracy),
        "errors": Scorer(pde).errors(solution.answer, solution.value),
    }


RUNS = {}


def runs_of(rows, effort, seeds):
    """For each row, its runs. None is repeated, so one run serves several tables."""
    missing = [(row, effort, seed) for row in rows for seed in seeds if (row, effort, seed) not in RUNS]
    timed = [key for key in missing if key[2] == 0 and effort != "quick" and key[0] not in UNSEEN]
    RUNS.update({key: by_command(*key) for key in timed})
    others = [key for key in missing if key not in timed]
    RUNS.update(zip(others, in_parallel(by_library, others), strict=True))
    if options.keep:
        options.keep.write_text(json.dumps(list(RUNS.items())))
    return {row: [RUNS[row, effort, seed] for seed in seeds] for row in rows}


def rms(numbers):
    return math.sqrt(statistics.fmean(number**2 for number in numbers))


def half_width(run):
    return (run["interval"][1] - run["interval"][0]) / 2 / abs(run["reference"])


def covers(run):
    return run["interval"][0] <= run["reference"] <= run["interval"][1]


def error(runs, measure):
    return rms(run["errors"][measure] for run in runs) if measure in runs[0]["errors"] else None


def beside(measured, target):
    if measured is None or target is None:
        return short(measured)
    return (
        f"{short(measured)} ({short(target).replace('.0e', 'e')}{'' if measured <= target else ', missed'})"
    )


def report(label, runs, goals, *extra):
    if any("refused" in run for run in runs):
        return line(label, "refused")
    errors = [beside(error(runs, measure), goal) for measure, goal in zip(MEASURES, goals, strict=True)]
    widest = beside(max(map(half_width, runs)), goals[0] and 5 * goals[0])
    return line(label, *errors, widest, *(f"{runs[0][name]:.{digits}f}" for name, digits in extra))


def targets():
    heading("Equation", "Value", "u", "z", "Half-width", "Seconds", "GB")
    for row, runs in runs_of(TARGETS, "default", SEEDS).items():
        report(f"`{row}`", runs, TARGETS[row], ("wall", 0), ("gb", 1))


def release():
    """The whole command beside another release's, turn by turn, with seed 0."""
    heading("Equation", "Seconds", "The release's", "Ratio", "u over the release's", "z", "Half-width")
    for row in TARGETS:
        old, (new,) = by_command(row, "default", 0, options.python), runs_of([row], "default", [0])[row]
        ratios = [new["wall"] / old["wall"]]
        ratios += [name in old["errors"] and new["errors"][name] / old["errors"][name] for name in "uz"]
        cells = (f"{ratio:.2f}" if ratio else "" for ratio in (*ratios, half_width(new) / half_width(old)))
        line(f"`{row}`", f"{new['wall']:.0f}", f"{old['wall']:.0f}", *cells)


def unseen():
    heading("Equation", "Value", "u", "z", "Half-width")
    for row, runs in runs_of(UNSEEN, "default", [0]).items():
        report(f"`{row}`, d = {UNSEEN[row].dim}{', held out' * (row in HELD_OUT)}", runs, [None] * 3)


def coverage():
    heading("Equation", "Covered", "Refused", "Median half-width / RMS error")
    defaults = runs_of(TARGETS, "default", SEEDS) | runs_of(UNSEEN, "default", [0])
    everything, ratios = [], []
    for row, quick in runs_of(defaults, "quick", QUICK_SEEDS).items():
        groups = [[each for each in group if "refused" not in each] for group in (quick, defaults[row])]
        own = [half_width(each) / (error(group, "value") or 1e-16) for group in groups for each in group]
        coverage_line(f"`{row}`", quick + defaults[row], own)
        everything, ratios = everything + quick + defaults[row], ratios + own
    coverage_line("All", everything, ratios)


def coverage_line(label, runs, ratios):
    answered = [each for each in runs if "refused" not in each]
    ratio = f"{statistics.median(ratios):.1f}" if ratios else ""
    line(label, f"{sum(map(covers, answered))} of {len(answered)}", len(runs) - len(answered), ratio)


def stated():
    """`solution.accuracy` beside the true errors at default effort, and their ratios over all the runs."""
    heading("Equation", "u: stated", "true", "z: stated", "true", "Stated / true: default", "quick")
    defaults = runs_of(TARGETS, "default", SEEDS) | runs_of(UNSEEN, "default", [0])
    everything = [], []
    for row, quick in runs_of(defaults, "quick", QUICK_SEEDS).items():
        groups = [[run for run in group if "u" in run.get("errors", {})] for group in (defaults[row], quick)]
        if not groups[0]:
            continue
        ratios = [
            [run["accuracy"][name] / run["errors"][name] for run in group for name in "uz"]
            for group in groups
        ]
        first = [short(groups[0][0][key][name]) for name in "uz" for key in ("accuracy", "errors")]
        line(f"`{row}`", *first, *(f"{min(part):.2f} to {max(part):.2f}" if part else "" for part in ratios))
        for whole, part in zip(everything, ratios, strict=True):
            whole += part
    counts = (f"{sum(0.5 <= ratio <= 2 for ratio in whole)} of {len(whole)}" for whole in everything)
    line("Within a factor of two", "", "", "", "", *counts)


def single_runs(rows, effort):
    heading("Equation", "Value", "u", "z", "Half-width", "Seconds", "GB")
    for row, runs in runs_of(rows, effort, [0]).items():
        report(f"`{row}`", runs, [None] * 3, ("wall", 0), ("gb", 1))


PARTS = {
    "unseen": unseen,
    "targets": targets,
    "coverage": coverage,
    "stated": stated,
    "scaling": lambda: single_runs(["hjb dim=10", "hjb", "hjb dim=1000", "hjb dim=10000"], "default"),
    "thorough": lambda: single_runs(["barenblatt", "hjb"], "thorough"),
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("parts", nargs="*", choices=[*PARTS, "release"])
    parser.add_argument("--python", help="of an environment that holds another release")
    parser.add_argument("--keep", type=Path, help="a file of finished runs, which are not made again")
    options = parser.parse_args()
    if "release" in options.parts and not options.python:
        parser.error("`release` needs --python")
    if options.keep and options.keep.exists():
        RUNS.update({tuple(key): run for key, run in json.loads(options.keep.read_text())})
    for part in options.parts or PARTS:
        (PARTS | {"release": release})[part]()
