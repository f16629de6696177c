"""A program that calls deepkac, and prints whatever changes in its process before, during or after."""

import contextlib
import logging
import os
import random
import signal
import threading
import warnings

import numpy as np
import pandas
import scipy.special  # noqa: F401
import torch
from torch.distributions import Gamma

import deepkac as dk


def on_a_new_thread(function):
    results = []
    thread = threading.Thread(target=lambda: results.append(function()))
    thread.start()
    thread.join()
    return results[0]


def state():
    return {
        "torch's generator": torch.get_rng_state().numpy().tobytes(),
        "NumPy's generator": np.random.get_state()[1].tobytes() + bytes(np.random.get_state()[2]),
        "Python's generator": (random.getstate(), random.getrandbits),
        "threads": on_a_new_thread(torch.get_num_threads),
        "warnings": (list(warnings.filters), warnings.formatwarning, warnings.showwarning),
        "environment": dict(os.environ),
        "signals": [signal.getsignal(number) for number in signal.valid_signals()],
        "anomaly detection": (torch.is_anomaly_enabled(), torch.is_anomaly_check_nan_enabled()),
        "determinism": (torch.are_deterministic_algorithms_enabled(), torch.backends.cudnn.benchmark),
        "precision": (torch.get_default_dtype(), torch.get_float32_matmul_precision()),
        "logging": (logging.root.level, list(logging.root.handlers), logging.root.manager.disable),
        "NumPy's errors": np.geterr(),
    }


def check(when):
    now = state()
    for name, value in before.items():
        if now[name] != value:
            print(f"{when}: {name}")
            before[name] = now[name]


@contextlib.contextmanager
def forbidden(*pairs):
    """A change that is undone at once would escape `check`, so its means are watched."""
    with contextlib.ExitStack() as stack:
        for owner, name in pairs:
            stack.callback(setattr, owner, name, getattr(owner, name))
            setattr(owner, name, lambda *_, name=name, **__: print(f"called: {name}"))
        yield


torch.set_num_threads(2)
torch.set_anomaly_enabled(True, False)
before = state()
dk.Runtime  # noqa: B018
check("after importing")

import pytorch_lightning as pl  # noqa: E402

from deepkac.particles.catalogue import ckls  # noqa: E402


class Watch(pl.Callback):
    def on_train_batch_end(self, *_):
        check("in training")
        assert logging.getLogger("pytorch_lightning").level == logging.INFO
        torch.set_anomaly_enabled(False, False)  # it is slow
        before["anomaly detection"] = (False, False)


def watched_drift(s, p):
    check("in a simulation")
    return -s.x


def everything():
    model = dk.MeanFieldSDE(drift=watched_drift, diffusion=lambda s, p: 1.0, initial=Gamma(2.0, 1.0))
    dk.simulate(model, particles=2**16, steps=65, horizon=1.0, keep="last")
    assert torch.get_num_threads() == 2
    torch.set_num_threads(1)  # for speed
    before["threads"] = 1
    runtime = dk.Runtime(callbacks=[Watch()])
    dk.fit(ckls(), dk.simulate(ckls(), particles=20, steps=20, horizon=1.0), runtime=runtime)
    pde = dk.PDE(process=dk.Brownian(), terminal=lambda x: x.sum(-1), x0=[0.0], horizon=1.0)
    solver = dk.DeepBSDE(steps=2, dates=2, batch=8, initial_value=(0, 1))
    dk.solve(pde, solver=solver, effort="quick", runtime=runtime).save("solution.pt")
    dk.load("solution.pt", pde)
    table = pandas.DataFrame({"day": ["13/01/2020", "14/01/2020"], "x": [1, 2]})
    dk.read_paths(table, time="day", time_unit="day")


# A machine with a GPU, which a CPU job must leave alone.
torch.accelerator.current_accelerator = lambda check_available=False: torch.device("cuda")
with forbidden(
    *((torch, name) for name in ("manual_seed", "set_rng_state")),
    *((torch.cuda, name) for name in ("device_count", "synchronize", "_lazy_init")),
    *((torch.accelerator, name) for name in ("device_count", "synchronize", "current_stream")),
    (random, "setstate"),
    (np.random, "set_state"),
    (signal, "signal"),
):
    everything()
check("at the end")
