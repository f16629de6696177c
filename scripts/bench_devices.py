"""Solves, simulations and fits on one device, to set a GPU's tables beside a CPU's.

Each time is that of one call with seed 0, after a small call of the same kind has loaded its kernels.
"""

import argparse

import torch
from bench_particles import attraction, observed
from measuring import heading, line, short
from particle_peers import KERNELS
from presets import problem_and_solver, train_only

import deepkac as dk
from deepkac.particles import catalogue
from deepkac.pde.accuracy import Scorer

ROWS = ["hjb", "default_risk", "hjb dim=1000", "hjb dim=10000"]


def words_of(row):
    name, *settings = row.split()
    return [f"pde={name}", *(f"pde.{setting}" for setting in settings)]


def timed(device, work, *arguments, **options):
    clock = dk.Runtime(device=device).clock
    started = clock.now()
    return work(*arguments, **options, device=device), clock.now() - started


def solves(options):
    brief = dk.FixedPoint(steps=4)
    dk.solve(problem_and_solver("pde=hjb")[0], solver=brief, effort="quick", device=options.device)
    heading("Equation", "Effort", "Value", "Half-width", "u", "z", "Seconds")
    for effort in options.effort:
        for row in options.pde:
            pde, _ = problem_and_solver(*words_of(row))
            solution, seconds = timed(options.device, dk.solve, pde, effort=effort)
            errors = Scorer(pde).errors(solution.answer, solution.value)
            errors["half_width"] = solution.value.half_width / abs(pde.reference.value.mean)
            cells = (short(errors.get(name)) for name in ("value", "half_width", "u", "z"))
            line(f"`{row}`", effort, *cells, f"{seconds:.1f}")


def original(options):
    preset = "experiment=deep_bsde_original"
    train_only(*problem_and_solver(preset, "solver.steps=2"), device=options.device)
    heading("Deep BSDE at its original settings", "Value", "z", "Seconds of training")
    pde, solver = problem_and_solver(preset)
    answer, seconds = train_only(pde, solver, device=options.device)
    errors = Scorer(pde).errors(answer)
    line("`hjb`", short(errors["raw_value"]), short(errors["z"]), f"{seconds:.1f}")


def simulations(options):
    heading("Simulation in float32", "Particles", "Steps", "Seconds")
    for label, model, particles, steps in [
        ("`linear`", catalogue.linear(), 2000, 256),
        ("`linear`", catalogue.linear(), 200_000, 256),
        ("`linear`", catalogue.linear(), 10_000_000, 256),
        ("A smooth pairwise kernel", attraction(KERNELS["rational"]), 1_000_000, 8),
        ("A kinked pairwise kernel", attraction(KERNELS["kinked"]), 50_000, 8),
    ]:
        sizes = {"particles": particles, "horizon": 1.0, "keep": "last"}
        dk.simulate(model, **sizes, steps=2, device=options.device)
        _, seconds = timed(options.device, dk.simulate, model, **sizes, steps=steps)
        line(label, f"{particles:,}", steps, f"{seconds:.3g}")


def fits(options):
    def seconds(increments):
        sizes = {"particles": increments // 250, "steps": 250, "horizon": 5.0}
        paths = observed(catalogue.linear(), **sizes, device=options.device)
        return timed(options.device, dk.fit, catalogue.linear(theta=0.0, beta=0.0, sigma=0.5), paths)[1]

    seconds(10**6)
    heading("Increments in a fit of `linear`", "Seconds")
    for increments in (10**5, 10**7, 10**8):
        line(f"{increments:,}", f"{seconds(increments):.3g}")


def main():
    parts = {part.__name__: part for part in (solves, original, simulations, fits)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(parts)}; by default all")
    parser.add_argument("--device", default=torch.accelerator.current_accelerator(check_available=True))
    parser.add_argument("--pde", nargs="+", default=ROWS)
    parser.add_argument("--effort", nargs="+", default=["quick", "default"])
    options = parser.parse_args()
    if options.device is None:
        print("There is no GPU to measure. For the CPU's tables, pass --device cpu.")
        return
    for name in options.parts or parts:
        parts[name](options)


if __name__ == "__main__":
    main()
