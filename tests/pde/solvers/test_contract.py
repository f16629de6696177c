"""What every solver must do with every one of its networks."""

from dataclasses import replace

import pytest
import pytorch_lightning as pl
import torch

import deepkac as dk
from deepkac.pde.networks.settings import DESIGNS, VALUE_ONLY, VARIANTS
from deepkac.pde.solvers.options import SOLVERS
from deepkac.testing.equations import EQUATIONS
from deepkac.testing.solvers import follows_its_seed, resumes, solves, trained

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


def test_the_dense_equation_is_solved_by_its_reference(assert_solves):
    assert_solves(EQUATIONS["dense"])


@every_pair
@pytest.mark.parametrize("equation", EQUATIONS)
def test_accuracy_and_the_saved_solution(solver, network, equation):
    pde = EQUATIONS[equation]
    solution = solves(pde, MAKERS[solver](network, 1))
    assert solution.gives == GIVES.get(solver, "a function")
    if solution.gives == "a function":
        x = pde.x0.clone().requires_grad_()
        for function in (solution.u, solution.z):
            assert torch.autograd.grad(function(0.0, x).sum(), x)[0].any()
    if solution.gives != "a function":
        with pytest.raises(dk.InputError, match=f"gives {solution.gives}"):
            solution.u(0.0, pde.x0)


@every_pair
def test_the_seed_alone_decides_the_result(solver, network):
    follows_its_seed(MAKERS[solver](network, 1 / 8))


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


class Untrained(pl.Callback):
    def on_train_batch_start(self, *_):
        pytest.fail("training began")


@pytest.mark.parametrize(
    ("solver", "network"), [("deep_bsde", "per_step"), ("backward", None), ("fixed_point_random_time", None)]
)
def test_a_watched_and_resumed_run_gives_the_same_bits(solver, network):
    resumes(MAKERS[solver](network, 1 / 2))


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
        dk.solve(pde, solver=make(), runtime=dk.Runtime(callbacks=[Untrained()]))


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
