"""Times the particle half beside its peers, in one run and in the same precision.

    python scripts/bench_particles.py [simulate] [pairwise] [crowd] [memory] [ckls] [large] [models] [read]
        [paper]

Times are the best of a few calls after a first one, unless a row says "first call". A peer that is not
installed is left out. Jobs with a limit on memory run in a process of their own.
"""

import contextlib
import dataclasses
import io
import multiprocessing
import resource
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import particle_peers as peers
import torch
from measuring import command, heading, line, seconds

import deepkac as dk
from deepkac.particles import catalogue

Job = Callable[[], Any]


def best(job: Job, repeats: int = 3) -> float:
    return min(seconds(job) for _ in range(1 + repeats))


def race(title: str, own: Job, rivals: dict[str, Callable[[], Job]], work: float | None = None) -> None:
    """Take turns, so that a slow spell of the machine hits all alike. `work` counts particle-steps."""
    jobs = {"deepkac": own}
    for name, prepare in rivals.items():
        with contextlib.suppress(ImportError):
            jobs[name] = prepare()
    times = {name: best(job, 1) for name, job in jobs.items()}
    for _ in range(4):
        leaders = sorted(times, key=times.__getitem__)[:3]
        times |= {name: min(times[name], seconds(jobs[name])) for name in {"deepkac", *leaders}}
    print(f"\n{title}")
    for name, taken in times.items():
        rate = f"{work / taken / 1e6:9.2f} M particle-steps/s" if work else ""
        print(f"  {name:<12}{taken:9.4f} s{rate}   {taken / times['deepkac']:6.2f}x deepkac's time")


def alone(job: Callable[..., Any], *arguments: Any) -> Any:
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply(job, arguments)


def peak_gigabytes() -> float:
    status = Path("/proc/self/status")  # on Linux, ru_maxrss would include the parent's peak
    if status.exists():
        return int(status.read_text().split("VmHWM:")[1].split()[0]) * 1024 / 1e9
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e9


def observed(model: dk.MeanFieldSDE, **sizes: Any) -> dk.Paths:
    """Paths that a fit takes for real data, so that the default does all of its work."""
    return dataclasses.replace(dk.simulate(model, dtype=torch.float64, **sizes), scheme=None)


def simulate() -> None:
    for replicates, particles in ((None, 200_000), (80, 2560)):
        shape = (replicates or 1, particles)
        sizes = {"particles": particles, "steps": peers.STEPS, "horizon": 1.0, "replicates": replicates}
        race(
            f"Simulate linear, {shape[0]} x {particles:,} particles, {peers.STEPS} steps, float32",
            lambda sizes=sizes: dk.simulate(catalogue.linear(), keep="last", **sizes),
            {name: lambda make=make, shape=shape: make(shape) for name, make in peers.LINEAR.items()},
            np.prod(shape) * peers.STEPS,
        )


def attraction(kernel: Callable[..., torch.Tensor], compiled: bool = False) -> dk.MeanFieldSDE:
    return dk.MeanFieldSDE(
        drift=lambda s, p: s.law.pairwise(lambda x, y: kernel(y - x, torch), compiled=compiled),
        diffusion=lambda s, p: 1.0,
        initial=torch.distributions.Normal(0.0, 1.0),
    )


def many_pairs(name: str) -> tuple[float, float]:
    model = attraction(peers.KERNELS[name])
    return seconds(lambda: dk.simulate(model, particles=100_000, steps=1, horizon=0.01)), peak_gigabytes()


def pairwise() -> None:
    for particles, steps in ((2000, 64), (20_000, 8)):
        sizes = {"particles": particles, "steps": steps, "horizon": 1.0, "keep": "last"}
        for name, kernel in peers.KERNELS.items():
            if name == "kinked" and particles > 2000:
                continue
            makers = peers.PAIRWISE if particles == 2000 else {"lax.scan": peers.PAIRWISE["lax.scan"]}
            rivals = {peer: partial(make, kernel, particles, steps) for peer, make in makers.items()}
            if name == "kinked":  # the one that is summed pair by pair
                rivals["compiled"] = partial(partial, dk.simulate, attraction(kernel, True), **sizes)
            title = f"Simulate a {name} pairwise kernel, N = {particles:,}, float32"
            race(title, partial(dk.simulate, attraction(kernel), **sizes), rivals, particles * steps)


def crowd() -> None:
    for name in ("rational", "kinked"):
        print(
            "\nOne step of the {} kernel, N = 100,000: {:.2f} s, {:.2f} GB".format(
                name, *alone(many_pairs, name)
            )
        )


def memory() -> None:
    print("\nMemories, N = 1,000: seconds for 200 and 2,000 steps, and their ratio")
    kinds = [dk.RunningIntegral(), dk.RunningMean(), dk.RunningMax(), dk.RunningMin()]
    for kind in [*kinds, dk.ExponentialMemory(rate=2.0), dk.Delay(lag=0.5)]:
        model = dataclasses.replace(catalogue.delay(kappa=-0.2), memory={"past": kind})
        sizes = [{"particles": 1000, "steps": steps, "horizon": 2.0} for steps in (200, 2000)]
        runs = [best(lambda m=model, n=size: dk.simulate(m, keep="last", **n), 4) for size in sizes]
        fits = [best(lambda m=model, p=observed(model, **size): dk.fit(m, p), 1) for size in sizes]  # noqa: B008
        cells = [
            f"{job} {a:.4f} {b:.4f} {b / a:5.1f}x" for job, (a, b) in (("simulate", runs), ("fit", fits))
        ]
        print(f"  {type(kind).__name__:<20}" + "    ".join(cells))


def ckls() -> None:
    truth = catalogue.ckls(a=1.0, b=-0.5, s=0.3, gamma=0.75)
    paths, start = observed(truth, particles=1, steps=15_000, horizon=60.0), [2.0, -1.0, 0.5, 0.5]
    model = truth.with_parameters(dict(zip(truth.values, start, strict=True)))
    rivals = {
        "its euler": lambda: lambda: dk.fit(model, paths, estimator="euler"),
        "pymle": lambda: peers.pymle_fit(paths.values.flatten().numpy(), 60.0 / 15_000, start),
    }
    with contextlib.redirect_stdout(io.StringIO()) as printed:  # pymle reports on every fit
        race("Fit ckls to 15,000 points, float64", lambda: dk.fit(model, paths), rivals)
    print("\nFit ckls" + printed.getvalue().split("Fit ckls")[-1], end="")


def large_fit(who: str) -> tuple[float, float, float] | None:
    paths = observed(catalogue.linear(), particles=39_063, steps=256, horizon=5.0)
    model, fit = catalogue.linear(theta=0.0, beta=0.0, sigma=0.5), dk.fit
    try:
        job = (
            (lambda: fit(model, paths)) if who == "deepkac" else peers.sfi_fit(paths.values.numpy(), 5 / 256)
        )
    except ImportError:
        return None
    return seconds(job), seconds(job), peak_gigabytes()


def large() -> None:
    print("\nFit linear to 10^7 increments, float64")
    for who in ("deepkac", "SFI"):
        if result := alone(large_fit, who):
            print("  {:<12}first call {:.2f} s, second {:.2f} s, {:.2f} GB".format(who, *result))


def models() -> None:
    """A pairwise model is O(N²), so it stops a size earlier."""
    sizes, estimators = (200, 2000, 20_000), ("corrected", "euler", "single_path")
    heading(
        f"Seconds for N = {' / '.join(f'{n:,}' for n in sizes)}", "Simulate", *(f"`{e}`" for e in estimators)
    )
    for name, make in catalogue.MODELS.items():
        model, rows = make(), []
        for particles in sizes[: 2 if name == "cucker_smale" else None]:
            shape = {"particles": particles, "steps": 50, "horizon": 5.0, "refine": False}
            jobs = [partial(dk.simulate, model, **shape)]
            jobs += [partial(dk.fit, model, observed(model, **shape), estimator=e) for e in estimators]
            rows.append([seconds(job) if name == "cucker_smale" else best(job, 1) for job in jobs])
        line(
            f"`{name}`",
            *(" / ".join(f"{taken:.2g}" for taken in column) for column in zip(*rows, strict=True)),
        )


def paper() -> None:
    """The tables of Liu and Qiao."""
    with tempfile.TemporaryDirectory() as folder:
        for table in ("table1", "table2"):
            command(folder, f"experiment=liu_qiao_{table}", f"hydra.run.dir={table}")
            print(f"\n{Path(folder, table, 'summary.txt').read_text()}")


def read() -> None:
    print("\nSave and read 10^7 rows")
    paths, read_paths = observed(catalogue.linear(), particles=40_000, steps=249, horizon=1.0), dk.read_paths
    with tempfile.TemporaryDirectory() as folder:
        for suffix in ("npz", "parquet", "csv"):
            file = Path(folder, f"paths.{suffix}")
            saving, reading = seconds(lambda f=file: paths.save(f)), seconds(lambda f=file: read_paths(f))
            print(
                f"  {suffix:<12}save {saving:.2f} s, read {reading:.2f} s, {file.stat().st_size / 1e6:.0f} MB"
            )


if __name__ == "__main__":
    benchmarks = {
        job.__name__: job for job in (simulate, pairwise, crowd, memory, ckls, large, models, read, paper)
    }
    for chosen in sys.argv[1:] or benchmarks:
        benchmarks[chosen]()
