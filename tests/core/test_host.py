"""deepkac as a guest in another program."""

import multiprocessing
import os
import pickle
import subprocess
import sys
import threading
import warnings
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path

import pandas as pd
import pytest
import torch
from torch import distributions as dist
from torch import nn

import deepkac as dk
from deepkac.core.noise import Noise
from deepkac.core.seeding import Seeded
from deepkac.particles.catalogue import kuramoto
from deepkac.particles.stepping.storage import check_size
from deepkac.pde import catalogue

STORED_SOLUTION = Path(__file__).parents[1] / "stored/v1/solved/solution.pt"
TWO = torch.tensor([0.7, 2.0])
LAWS = [
    dist.Normal(TWO, TWO),
    dist.Uniform(0 * TWO, TWO),
    dist.Gamma(TWO, TWO),
    dist.Beta(TWO, TWO),
    dist.Dirichlet(TWO),
    dist.StudentT(TWO),
    dist.Poisson(TWO),
    dist.Categorical(TWO),
    dist.Multinomial(5, TWO),
    dist.Bernoulli(logits=TWO),
    dist.Binomial(9, logits=TWO),
    dist.NegativeBinomial(9, logits=TWO),
    dist.Geometric(logits=TWO),
    dist.Cauchy(TWO, TWO),
    dist.Exponential(TWO),
    dist.Laplace(TWO, TWO),
    dist.LogNormal(TWO, TWO),
    dist.VonMises(TWO, TWO),
    dist.LKJCholesky(3),
    dist.MultivariateNormal(TWO, TWO.diag()),
    dist.LowRankMultivariateNormal(TWO, TWO[:, None], TWO),
    dist.MixtureSameFamily(dist.Categorical(TWO), dist.Gamma(TWO, TWO)),
]
DRAWS = {type(law).__name__: lambda law=law: law.sample((40,)) for law in LAWS} | {
    "Linear": lambda: nn.Linear(3, 4).weight,
    "LSTM": lambda: nn.LSTM(3, 4).weight_hh_l0,
    "Embedding": lambda: nn.Embedding(3, 4).weight,
    "orthogonal_": lambda: nn.init.orthogonal_(torch.empty(3, 4)),
    "trunc_normal_": lambda: nn.init.trunc_normal_(torch.empty(3, 4)),
    "xavier_normal_": lambda: nn.init.xavier_normal_(torch.empty(3, 4)),
    "rand_like": lambda: torch.rand_like(TWO) + torch.randn_like(TWO) + torch.randint_like(TWO, 9),
    "randperm": lambda: torch.randperm(9) + torch.randint(9, (9,), device="cpu"),
}


@pytest.mark.parametrize("draw", DRAWS.values(), ids=DRAWS)
def test_a_draw_gets_the_seeds_numbers_without_the_global_generator(draw):
    torch.manual_seed(5)
    expected, state = draw(), torch.get_rng_state()
    with Seeded(5):
        assert torch.equal(draw(), expected)
    assert torch.equal(torch.get_rng_state(), state)


def test_another_thread_keeps_the_global_generator():
    torch.manual_seed(1)
    expected = torch.rand(3)
    torch.manual_seed(1)
    with Noise(0).as_default(), ThreadPoolExecutor(1) as pool:
        torch.rand(3)
        assert torch.equal(pool.submit(torch.rand, 3).result(), expected)


def small_solve(seed):
    solver = dk.DeepBSDE(steps=3, dates=2, batch=8)
    return dk.solve(catalogue.hjb(dim=2), solver=solver, effort="quick", seed=seed)


def test_jobs_in_threads_give_their_seeds_bits_and_leave_the_hosts_stream_alone():
    def job(seed):
        paths = dk.simulate(kuramoto(), particles=50, steps=5, horizon=1.0, seed=seed)
        return paths.values.tolist(), small_solve(seed).value

    alone, drawn, done = [job(0), job(1)], [], threading.Event()
    torch.manual_seed(7)
    with ThreadPoolExecutor(3) as pool:
        jobs = [pool.submit(job, seed) for seed in (0, 1, 0)]
        while not all(each.done() for each in jobs):
            drawn.append(torch.rand(()).item())
            done.wait(1e-3)
    assert [each.result() for each in jobs] == [*alone, alone[0]]
    own = torch.Generator().manual_seed(7)
    assert drawn == [torch.rand((), generator=own).item() for _ in drawn]


def test_a_program_under_slurm_finds_its_process_unchanged_and_hears_nothing(tmp_path):
    (tmp_path / "hpc_ckpt_1.ckpt").write_text("left by another job")
    variables = {"SLURM_NTASKS": "2", "SLURM_JOB_NAME": "study", "SLURM_PROCID": "0", "SLURM_JOB_ID": "7"}
    variables |= {"WORLD_SIZE": "2", "PL_GLOBAL_SEED": "3", "PL_TRAINER_FAST_DEV_RUN": "1"}
    inherited = {name: value for name, value in os.environ.items() if "TORCH" not in name}
    program = [sys.executable, Path(__file__).with_name("host_program.py")]
    ran = subprocess.run(program, cwd=tmp_path, env=inherited | variables, capture_output=True, text=True)
    assert (ran.returncode, ran.stdout, ran.stderr) == (0, "", "")


@pytest.mark.parametrize(
    "text", ["13/01/2020", "01/13/2020", "13.1.2020 10:30", "1-13-2020", "13 Jan 2020", "Mon 13/01/2020"]
)
def test_dates_are_read_with_no_warning_to_hide(monkeypatch, text):
    with warnings.catch_warnings(action="error"), monkeypatch.context() as patch:
        patch.setattr(warnings, "simplefilter", lambda *_, **__: None)
        paths = dk.read_paths(pd.DataFrame({"day": [text], "x": [1.0]}), time="day", time_unit="day")
    assert str(paths.dates[0]).startswith("2020-01-13")


def test_a_solution_leaves_a_process_pool():
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        future = pool.submit(dk.load, STORED_SOLUTION)
    assert future.result().value == dk.load(STORED_SOLUTION).value


def test_an_error_is_pickled_with_its_solution():
    solver = dk.FixedPoint(steps=2, paths=32, fits=2)
    here = dk.solve(catalogue.hjb(dim=2), solver=solver, effort="quick")
    error = pickle.loads(pickle.dumps(dk.ToleranceError("Out of reach.", here)))
    copy = error.solution
    assert str(error) == "Out of reach."
    assert (copy.value, copy.recipe, copy.diagnostics) == (here.value, here.recipe, here.diagnostics)
    assert torch.equal(copy.z(0.5, [0.1, 0.2]), here.z(0.5, [0.1, 0.2]))


@pytest.mark.parametrize("name", catalogue.EQUATIONS)
def test_a_catalogue_equation_is_pickled(name):
    pde = catalogue.EQUATIONS[name](dim=2, horizon=0.4)
    copy = pickle.loads(pickle.dumps(pde))
    assert (copy.recipe, copy.horizon) == (pde.recipe, 0.4)
    assert torch.equal(copy.terminal(pde.x0[None]), pde.terminal(pde.x0[None]))


def test_a_size_just_over_the_limit_reads_as_over_it():
    with pytest.raises(dk.InputError, match=r"take 16\.00000001 GiB, .* the limit is 16 GiB"):
        check_size({"paths": 2**34 + 8})
