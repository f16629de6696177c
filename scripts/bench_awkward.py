"""How often the default solver's interval is true on awkward equations, against a grid in one variable.

    python scripts/bench_awkward.py [--first 0] [--count 300] [--effort quick] [--only SEED ...]

Seeds that were used in tuning prove nothing: judge on a new range.
"""

import argparse
import json
import math
import statistics
import time
import traceback
from pathlib import Path

import awkward
import torch
from joblib import Parallel, delayed
from measuring import heading, line

import deepkac as dk

WIDE = 0.05  # of the value


def run(seed, effort, device, cache):
    torch.set_num_threads(1)
    case = awkward.draw(seed, cache)
    result = {"seed": seed, "description": case.description, "ingredients": case.ingredients}
    result |= {"reference": case.reference.value, "reference_error": case.reference.error}
    started = time.perf_counter()
    try:
        value = dk.solve(case.pde, effort=effort, seed=seed, device=device).value
        result |= {"value": value.mean, "interval": value.interval, "half_width": value.half_width}
        result["miss"] = half_widths_off(value, case.reference)
    except dk.DeepkacError as error:
        result["refused"] = str(error)
    except Exception as error:
        result |= {"crashed": f"{type(error).__name__}: {error}", "traceback": traceback.format_exc()}
    return result | {"seconds": time.perf_counter() - started}


def half_widths_off(value, reference):
    """From the middle of the interval to the nearest value that the reference allows. Up to 1 is covered."""
    gap = abs(sum(value.interval) / 2 - reference.value) - reference.error
    if gap <= 0:
        return 0.0
    return gap / value.half_width if value.half_width > 0 and math.isfinite(gap) else math.inf


def is_wide(result):
    return not result["half_width"] <= WIDE * abs(result["reference"])


def show(result):
    if "miss" in result:
        flags = " MISSED" * (result["miss"] > 1) + " WIDE" * is_wide(result)
        outcome = f"{result['value']:.7g} ± {result['half_width']:.2g}", f"{result['miss']:.2f}{flags}"
    else:
        how = "refused" if "refused" in result else "crashed"
        outcome = " ".join(result[how].split()[:16]), how.upper()
    reference = f"{result['reference']:.7g} ± {result['reference_error']:.1g}"
    line(result["seed"], result["description"], reference, *outcome, f"{result['seconds']:.0f}")


def share(count, total):
    return f"{count} of {total} ({count / total:.1%})" if total else "none"


def figures(results):
    """Each figure by its name, with its target. Coverage and width are shares of the answers given."""
    answers = [result for result in results if "miss" in result]
    misses, seconds = [answer["miss"] for answer in answers], [result["seconds"] for result in results]
    return {
        "Covered": (share(sum(miss <= 1 for miss in misses), len(answers)), "at least 93%"),
        "Worst miss, in half-widths": (f"{max(misses, default=0):.3g}", "under 3"),
        "Refused": (share(sum("refused" in result for result in results), len(results)), "at most 3%"),
        "Crashed": (sum("crashed" in result for result in results), "none"),
        f"Wider than {WIDE:.0%}": (share(sum(map(is_wide, answers)), len(answers)), "at most 10%"),
        "Median seconds": (f"{statistics.median(seconds):.0f}", ""),
        "Worst seconds": (f"{max(seconds):.0f}", ""),
    }


def summarise(results):
    heading("Figure", "Measured", "Target")
    for name, cells in figures(results).items():
        line(name, *cells)
    heading("Ingredient", *figures(results))
    for name in sorted({name for result in results for name in result["ingredients"]}, key=str.lower):
        own = figures([result for result in results if name in result["ingredients"]])
        line(name, *(measured for measured, _ in own.values()))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--count", type=int, default=300)
    parser.add_argument("--only", type=int, nargs="+", metavar="SEED", help="these seeds, and not a range")
    parser.add_argument("--effort", default="quick")
    parser.add_argument("--workers", type=int, default=-1, help="one thread each; by default, one a core")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--cache", type=Path, default=Path("outputs/awkward"), help="a folder for references")
    parser.add_argument("--json", type=Path, help="a file to which each result is added as a line")
    options = parser.parse_args()

    seeds = options.only or range(options.first, options.first + options.count)
    jobs = (delayed(run)(seed, options.effort, options.device, options.cache) for seed in seeds)
    heading("Seed", "Equation", "Reference", "Value", "Half-widths off", "Seconds")
    results = []
    for result in Parallel(options.workers, batch_size=1, return_as="generator_unordered")(jobs):
        results.append(result)
        show(result)
        if options.json:
            with options.json.open("a") as file:
                print(json.dumps(result), file=file)
    summarise(results)


if __name__ == "__main__":
    main()
