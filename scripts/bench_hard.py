"""The default solver on the equations of `hard_equations.py`, at default effort.

python scripts/bench_hard.py [NAME ...]
"""

import sys

from hard_equations import HARD
from measuring import heading, in_parallel, line, short

import deepkac as dk


def run(name):
    try:
        return dk.solve(HARD[name].pde).value
    except dk.NumericalError:
        return None


if __name__ == "__main__":
    names = sys.argv[1:] or list(HARD)
    heading("Equation", "True", "Value", "Relative half-width (target)")
    for name, value in zip(names, in_parallel(run, [(name,) for name in names]), strict=True):
        trouble, _, truth, target = HARD[name]
        if value is None:
            line(trouble, f"{truth:.6g}", "refused")
            continue
        width, missed = value.half_width / abs(truth), not value.interval[0] <= truth <= value.interval[1]
        reached = f"{short(width)} ({target:g}{', missed' * bool(width > target)})"
        line(trouble, f"{truth:.6g}", f"{value:.6g}{', missed' * missed}", reached)
