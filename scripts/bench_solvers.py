"""The solvers side by side at their default settings, as a Markdown table; and the time of a Deep BSDE step.

python scripts/bench_solvers.py                       # the step, then every method on hjb in ten dimensions
python scripts/bench_solvers.py --pde barenblatt cir --method 'backward*' fixed_point --effort default
"""

import argparse
import time
from fnmatch import fnmatch

from presets import CONF, problem_and_solver, train_only

import deepkac as dk
from deepkac.pde.accuracy import Scorer

METHODS = sorted(path.stem for path in (CONF / "method").glob("*.yaml"))


def time_steps(steps=300):
    print("| Deep BSDE on hjb, original settings | ms a step |\n|---|---|")
    for dtype in ("float64", "float32"):
        words = ["experiment=deep_bsde_original", f"pde.dtype={dtype}"]
        train_only(*problem_and_solver(*words, "solver.steps=20"))
        _, seconds = train_only(*problem_and_solver(*words, f"solver.steps={steps}"))
        print(f"| {dtype} | {1000 * seconds / steps:.1f} |")


def compare(equations, methods, dim, effort, seed):
    print("| Equation | Method | Raw value | Value | Half-width | u | z | CPU seconds |\n" + "|---" * 8 + "|")
    for name in equations:
        for method in methods:
            pde, solver = problem_and_solver(f"pde={name}", f"pde.dim={dim or 'null'}", f"+method={method}")
            scorer, started = Scorer(pde), time.process_time()
            try:
                solution = dk.solve(pde, solver=solver, effort=effort, seed=seed)
            except dk.NumericalError as error:
                print(
                    f"| {name} | {method} | refused: {error} | | | | | {time.process_time() - started:.0f} |"
                )
                continue
            seconds, errors = time.process_time() - started, scorer.errors(solution.answer, solution.value)
            errors["half_width"] = solution.value.half_width / abs((scorer.value or solution.value).mean)
            columns = ("raw_value", "value", "half_width", "u", "z")
            cells = [f"{errors[column]:.1e}" if column in errors else "" for column in columns]
            print("|", " | ".join([name, method, *cells, f"{seconds:.0f}"]), "|", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--pde", nargs="+")
    parser.add_argument("--dim", type=int)
    parser.add_argument("--method", nargs="+", default=["*"], help="names or patterns from conf/method")
    parser.add_argument("--effort", default="quick")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--step", action="store_true", help="only time the step")
    options = parser.parse_args()
    if options.pde is None:
        time_steps()
        options.pde, options.dim = ["hjb"], options.dim or 10
    if not options.step:
        methods = [name for name in METHODS if any(fnmatch(name, pattern) for pattern in options.method)]
        compare(options.pde, methods, options.dim, options.effort, options.seed)


if __name__ == "__main__":
    main()
