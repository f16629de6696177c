"""What the benchmarks share: clocks, the command line in a new process, and Markdown tables."""

import os
import subprocess
import sys
import time
from typing import NamedTuple

from joblib import Parallel, delayed


def seconds(work, *arguments):
    started = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - started


class Ran(NamedTuple):
    seconds: float
    gigabytes: float
    status: int


def command(folder, *words, status=0, python=sys.executable):
    """Run deepkac in `folder`. It must exit with this `status`, unless that is None."""
    started = time.perf_counter()
    child = subprocess.Popen(
        [python, "-m", "deepkac", *words],
        cwd=folder,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
    )
    with child.stderr:
        said = child.stderr.read().decode()
    _, ended, usage = os.wait4(child.pid, 0)
    child.returncode = os.waitstatus_to_exitcode(ended)
    if status not in (None, child.returncode):
        sys.exit(said)
    return Ran(time.perf_counter() - started, usage.ru_maxrss / 2**20, child.returncode)


def in_parallel(function, jobs):
    """For work that is not timed: a process with one thread on each core."""
    return Parallel(n_jobs=-1, batch_size=1)(delayed(function)(*job) for job in jobs)


def short(number):
    """Two digits, as 1.2e-3; nothing for a missing number."""
    return (
        "" if number is None or number != number else f"{number:.1e}".replace("e-0", "e-").replace("e+00", "")
    )


def line(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def heading(*cells):
    print()
    line(*cells)
    print("|---" * len(cells) + "|")
