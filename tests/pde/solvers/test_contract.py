"""What every solver must do with every one of its networks."""

from dataclasses import replace

import pytest
import pytorch_lightning as pl
import torch

import deepkac as dk
from deepkac.pde import catalogue
from deepkac.pde.accuracy import Scorer
from deepkac.pde.equation import Equation
from deepkac.pde.networks.settings import DESIGNS, VALUE_ONLY, VARIANTS
from deepkac.pde.pilot.survey import run_pilot
from deepkac.pde.solvers.job import Job
from deepkac.pde.solvers.options import SOLVERS

BRISK = dk.Optimizer(learning_rate=2e-2)
# Each takes a network and a share of the training that the accuracy test needs.
MAKERS = {
    "fixed_point": lambda network, share: dk.FixedPoint(
        network=network, steps=int(16 * share), paths=64, fits=16
    ),
    "fixed_point_random_time": lambda network, share: dk.RandomTimeFixedPoint(
        network=network, rounds=int(16 * share), points=128, n_inner=8, final_samples=2**14
    ),
    "deep_bsde": lambda network, share: dk.DeepBSDE(
        network=network, steps=int(96 * share), batch=128, dates=4, optimizer=BRISK
    ),
    "backward": lambda network, share: dk.Backward(
        network=network, steps_per_date=int(24 * share), batch=128, dates=4, optimizer=BRISK
    ),
    "multilevel_picard": lambda network, share: dk.MultilevelPicard(replicates=int(64 * share)),
}
NETWORKS = {
    "fixed_point": [None],
    "fixed_point_random_time": [*VARIANTS, VALUE_ONLY],
    "deep_bsde": list(DESIGNS),
    "backward": VARIANTS,
    "multilevel_picard": [None],
}
PUBLISHED = [name for name in SOLVERS if name != "fixed_point"]
GIVES = {
    "deep_bsde": "values along paths",
    "backward": "values along paths",
    "multilevel_picard": "one point",
}
every_pair = pytest.mark.parametrize(
    ("solver", "network"), [(solver, network) for solver in SOLVERS for network in NETWORKS[solver]]
)


def dense_noise():
    """σ is not symmetric and f tells z's components apart, so a transposed σ gives another solution."""
    sigma, wave = torch.tensor([[0.5, 0.4], [-0.1, 0.3]]), torch.tensor([1.0, -0.6])
    loading = (sigma.T @ wave).tolist()

    def u(t, x):
        phase = x @ wave.to(x) + (0.5 - t) * (0.04 + 0.6 * loading[0])
        return (-(0.5 - t) * (sum(part**2 for part in loading) / 2 - 0.3)).exp() * (0.5 + phase).sin()

    return dk.Benchmark(
        process=dk.Diffusion(lambda t, x: torch.full_like(x, 0.1), lambda t, x: sigma.expand(len(x), 2, 2)),
        driver=lambda t, x, y, z: 0.3 * y + 0.6 * z[:, 0],
        terminal=lambda x: (0.5 + x @ wave.to(x)).sin(),
        x0=torch.zeros(2),
        horizon=0.5,
        reference=dk.Reference(u=u),
    )


EQUATIONS = {
    "one geometric dimension": catalogue.barenblatt(dim=1, horizon=0.5, volatility=0.2, rate=0.4),
    "diagonal, quadratic, float64": catalogue.hjb(dim=3, horizon=0.1, x0=1.0, strength=2, dtype="float64"),
    "dense": dense_noise(),
}


def trained(pde, solver, seed=0, runtime=None):
    equation = Equation(pde)
    return solver.run(Job(equation, run_pilot(equation, seed), "quick", seed, runtime or dk.Runtime()))


def same_state(first, second):
    return all(map(torch.equal, first.state_dict().values(), second.state_dict().values(), strict=True))


def test_the_dense_equation_is_solved_by_its_reference(assert_solves):
    assert_solves(EQUATIONS["dense"])


@every_pair
@pytest.mark.parametrize("equation", EQUATIONS)
def test_accuracy_and_the_saved_solution(solver, network, equation, tmp_path):
    pde, method = EQUATIONS[equation], MAKERS[solver](network, 1)
    solution, scorer = dk.solve(pde, solver=method, effort="quick"), Scorer(pde)
    errors, truth = scorer.errors(solution.answer, solution.value), pde.reference.value.mean
    without_f = abs(solution.driverless_value.mean / truth - 1)
    assert max(errors["raw_value"], errors["value"]) < 0.4 * without_f
    assert abs(solution.value.mean - truth) < 2.5 * solution.value.half_width  # five standard errors
    assert 1.95 * solution.value.stderr < solution.value.half_width < 0.4 * without_f * abs(truth)
    assert solution.gives == GIVES.get(solver, "a function")
    if solution.gives != "one point":
        assert errors["u"] < 0.1
        assert errors["z"] < 0.35
        assert 1 / 3 < solution.accuracy.u / errors["u"] < 3
        assert 1 / 3 < solution.accuracy.z / errors["z"] < 3
    if solution.gives == "a function":
        x = pde.x0.clone().requires_grad_()
        for function in (solution.u, solution.z):
            assert torch.autograd.grad(function(0.0, x).sum(), x)[0].any()
    if solution.gives != "a function":
        with pytest.raises(dk.InputError, match=f"gives {solution.gives}"):
            solution.u(0.0, pde.x0)

    solution.save(tmp_path / "solution.pt")
    loaded = dk.load(tmp_path / "solution.pt", None if pde.recipe else pde)
    assert (loaded.value, loaded.raw_value) == (solution.value, solution.raw_value)
    assert scorer.errors(loaded.answer, loaded.value) == errors


@every_pair
def test_the_seed_alone_decides_the_result(solver, network):
    pde, before = EQUATIONS["one geometric dimension"], torch.get_rng_state()
    first, again, other = (trained(pde, MAKERS[solver](network, 1 / 8), seed) for seed in (0, 0, 1))
    assert torch.equal(before, torch.get_rng_state())
    assert same_state(first, again)
    assert first.raw_value() == again.raw_value()
    assert first.raw_value() != other.raw_value()


@pytest.mark.parametrize("network", DESIGNS)
def test_controls_date_by_date_are_those_of_whole_paths(network):
    answer = trained(EQUATIONS["dense"], MAKERS["deep_bsde"](network, 1 / 8))
    x, dw = torch.linspace(-1, 1, 30).view(5, 3, 2).cos(), torch.full((4, 3, 2), 0.1)
    (y, z), memory = answer.along(x, dw), None
    for date in range(4):
        control, memory = answer.control(date, x[date], y[date], memory)
        torch.testing.assert_close(control, z[date])


@pytest.mark.parametrize("network", ["per_step_elu", "lstm"])
def test_one_batch_of_dates_has_the_gradient_of_the_recursion(network):
    pde = replace(EQUATIONS["dense"], driver=lambda t, x, y, z: (3 * y + t).sin() * z[:, 0] + y * y)
    answer = trained(pde, MAKERS["deep_bsde"](network, 1 / 8)).double()
    x, dw = torch.linspace(-1, 1, 30).view(5, 3, 2).cos().double(), torch.full((4, 3, 2), 0.1).double()
    weights = list(answer.parameters())
    slope = sum(part.sum() for part in torch.autograd.grad(answer.final_y(x, dw).sum(), weights))
    before = answer.along(x, dw)[0][-1].sum()
    for weight in weights:
        weight.data += 1e-8
    assert (answer.along(x, dw)[0][-1].sum() - before) / 1e-8 == pytest.approx(float(slope), rel=1e-4)


class Watcher(pl.Callback):
    """Scores the answer during training, as the pipeline does, and may then break off."""

    def __init__(self, pde, crash_at=None):
        self.scorer, self.crash_at = Scorer(pde), crash_at

    def on_train_batch_start(self, trainer, module, batch, index):
        self.scorer.errors(module.answer())
        if index == self.crash_at:
            raise KeyError


@pytest.mark.parametrize(
    ("solver", "network"), [("deep_bsde", "per_step"), ("backward", None), ("fixed_point_random_time", None)]
)
def test_a_watched_and_resumed_run_gives_the_same_bits(solver, network, tmp_path):
    pde = EQUATIONS["one geometric dimension"]

    def run(crash_at):
        runtime = dk.Runtime(
            callbacks=[Watcher(pde, crash_at)], checkpoints=dk.Checkpoints(tmp_path, seconds=1e-9)
        )
        return trained(pde, MAKERS[solver](network, 1 / 2), runtime=runtime)

    with pytest.raises(KeyError):
        run(crash_at=4 if solver == "backward" else 2)
    assert same_state(run(crash_at=None), trained(pde, MAKERS[solver](network, 1 / 2)))


@pytest.mark.parametrize("solver", PUBLISHED)
def test_units_do_not_matter(solver):
    def in_units(length, money, time):
        pde = dk.PDE(
            process=dk.Brownian(0.0, length / time**0.5),
            driver=lambda t, x, y, z: 0.3 * y / time - 0.2 * z.square().sum(-1) / money,
            terminal=lambda x: money * (x / length).cos().sum(-1),
            x0=torch.full((2,), length, dtype=torch.float64),
            horizon=0.25 * time,
        )
        return trained(pde, MAKERS[solver](None, 1 / 8)).raw_value() / money

    assert in_units(1e4, 1e-4, 1e-4) == pytest.approx(in_units(1.0, 1.0, 1.0), rel=2e-3)


DEGENERATE = dk.PDE(process=dk.Brownian(0.0, [1.0, 0.0]), terminal=lambda x: x.sum(-1), x0=[0, 0], horizon=1)
ONE_NOISE = replace(DEGENERATE, process=dk.Diffusion(lambda t, x: -x, lambda t, x: x.new_ones(len(x), 2, 2)))
REGION = replace(DEGENERATE, region=dk.Box(low=-1, high=1))


@pytest.mark.parametrize(
    ("pde", "make", "message"),
    [
        (DEGENERATE, lambda: dk.DeepBSDE(network="shared"), "no network 'shared'"),
        (DEGENERATE, lambda: dk.Backward(network=VALUE_ONLY), "autodiff, shared, separate"),
        (DEGENERATE, lambda: dk.RandomTimeFixedPoint(network="lstm"), "no network 'lstm'"),
        (DEGENERATE, lambda: dk.MultilevelPicard(network="merged"), "trains nothing"),
        (DEGENERATE, lambda: dk.DeepBSDE(optimizer="sgd"), "adam, soap"),
        (DEGENERATE, lambda: dk.DeepBSDE(initial_value=3.0), "range"),
        (DEGENERATE, lambda: dk.DeepBSDE(batch=10**7), "Lower `batch`"),
        (DEGENERATE, lambda: dk.Backward(network=dk.Network(width=8192)), "`width`"),
        (DEGENERATE, lambda: dk.RandomTimeFixedPoint(shape=2), "shape"),
        (DEGENERATE, lambda: dk.MultilevelPicard(levels=15), "hours"),
        (DEGENERATE, dk.RandomTimeFixedPoint, "degenerate"),
        (ONE_NOISE, dk.RandomTimeFixedPoint, "degenerate"),
        (REGION, dk.DeepBSDE, "region"),
        (REGION, dk.Backward, "region"),
        (REGION, dk.MultilevelPicard, "region"),
    ],
)
def test_what_cannot_work_is_refused_before_training(pde, make, message):
    with pytest.raises(dk.InputError, match=message):
        dk.solve(pde, solver=make(), runtime=dk.Runtime(callbacks=[Watcher(pde, crash_at=0)]))


@pytest.mark.parametrize("solver", PUBLISHED)
def test_an_equation_that_blows_up_gives_no_number(solver):
    pde = dk.PDE(
        process=dk.Brownian(),
        driver=lambda t, x, y, z: y * y,
        terminal=lambda x: 3 + x[:, 0].cos(),
        x0=[0.0],
        horizon=1.0,
    )
    with pytest.raises(dk.NumericalError):
        dk.solve(pde, solver=MAKERS[solver](None, 1), effort="quick")
