"""A sweep's jobs, grouped by the settings that they share."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable

import numpy as np

from deepkac.pipeline.folder import FINISHED, RunFolder

type Labels = tuple[tuple[str, str], ...]


def grouped(jobs: Iterable[RunFolder], counts: Callable[[str], bool]) -> dict[Labels, list[RunFolder]]:
    """By their values of the swept keys that `counts` accepts."""
    groups = defaultdict(list)
    for job in jobs:
        groups[tuple(item for item in job.record.labels.items() if counts(item[0]))].append(job)
    return groups


def held_reference(job: RunFolder) -> dict[str, bool]:
    """For each estimate that has a reference, by its metric: whether the 95% interval held that."""
    numbers = {name: x for name, x in (job.record.metrics | job.record.details).items() if x is not None}
    held = {
        f"estimate/{name.removeprefix('covered/')}": bool(x)
        for name, x in numbers.items()
        if name.startswith("covered/")
    }
    if numbers.keys() >= {"value", "half_width", "reference"}:
        # A sampled reference has an error too, so the interval is that of the difference.
        own = numbers.get("reference_half_width", 1.96 * numbers.get("reference_stderr", 0.0))
        miss = numbers["reference"] - numbers["value"]
        end = numbers.get("upper" if miss > 0 else "lower", numbers["value"] + numbers["half_width"])
        held["value"] = abs(miss) <= math.hypot(end - numbers["value"], own)
    return held


def times_held(jobs: Iterable[RunFolder], metric: str) -> tuple[int, int]:
    """How many of the finished jobs' intervals held the reference, and how many had one."""
    outcomes = [held_reference(job).get(metric) for job in jobs if job.record.status == FINISHED]
    return outcomes.count(True), len(outcomes) - outcomes.count(None)


def mean_and_spread(jobs: Iterable[RunFolder], metric: str) -> tuple[float, float]:
    """Over the finished jobs, with NaN where there are too few."""
    values = [job.record.metrics.get(metric) for job in jobs if job.record.status == FINISHED]
    known = np.array([value for value in values if value is not None])
    mean = float(known.mean()) if len(known) else math.nan
    return mean, float(known.std(ddof=1)) if len(known) > 1 else math.nan
