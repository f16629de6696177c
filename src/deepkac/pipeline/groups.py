"""A sweep's jobs, grouped by the settings that they share."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable

import numpy as np

from deepkac.pipeline.folder import FINISHED, RunFolder

Labels = tuple[tuple[str, str], ...]


def grouped(jobs: Iterable[RunFolder], counts: Callable[[str], bool]) -> dict[Labels, list[RunFolder]]:
    """By their values of the swept keys that `counts` accepts."""
    groups = defaultdict(list)
    for job in jobs:
        groups[tuple(item for item in job.record.labels.items() if counts(item[0]))].append(job)
    return groups


def mean_and_spread(jobs: Iterable[RunFolder], metric: str) -> tuple[float, float]:
    """Over the finished jobs, with NaN where there are too few."""
    values = [job.record.metrics.get(metric) for job in jobs if job.record.status == FINISHED]
    known = np.array([value for value in values if value is not None])
    mean = float(known.mean()) if len(known) else math.nan
    return mean, float(known.std(ddof=1)) if len(known) > 1 else math.nan
