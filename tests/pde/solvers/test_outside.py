"""A researcher's own solver, network, optimizer, process, callbacks and loggers."""

import pickle
from dataclasses import replace
from functools import partial

import pandas as pd
import pytest
import pytorch_lightning as pl
import torch
from pinn import PINN, tanh_network
from torch import nn

import deepkac as dk
from deepkac.testing.equations import EQUATIONS
from deepkac.testing.solvers import resumes, solves, trained

PDE = EQUATIONS["one geometric dimension"]
ADAMW = partial(torch.optim.AdamW, lr=1e-2)
ONE_CYCLE = partial(torch.optim.lr_scheduler.OneCycleLR, max_lr=1e-2, total_steps=4)


@pytest.mark.parametrize("contract", dk.testing.SOLVER_CONTRACTS)
def test_the_example_keeps_the_contracts(contract):
    dk.testing.SOLVER_CONTRACTS[contract](PINN(steps=80, batch=64))


class Regression(dk.Solver):
    """Least squares for u = exp(c·(T − t))·g, which holds for this equation."""

    def fit(self, job):
        t, x, _ = job.paths(2**14, 1, job.equation.noise(job.seed))
        g = job.equation.g
        self.rate = (g(x[-1]).mean() / g(x[0]).mean()).log() / t[-1] + 0.4

    def u(self, t, x):
        return (self.rate * (self.equation.horizon - t)).exp() * self.equation.g(x)


def test_a_solver_without_a_network_is_saved_and_known_again_by_its_class(tmp_path):
    solution = dk.solve(PDE, solver=Regression(), effort="quick")
    assert abs(solution.value.mean - PDE.reference.value.mean) < 2.5 * solution.value.half_width < 1e-3
    solution.save(file := tmp_path / "solution.pt")
    for opened in (dk.load(file, solver=Regression), pickle.loads(pickle.dumps(solution))):
        assert opened.u(0.1, PDE.x0) == solution.u(0.1, PDE.x0)
    with pytest.raises(dk.InputError, match=r"your own solver, Regression.*solver=…"):
        dk.load(file)
    with pytest.raises(dk.InputError, match="not the one that made"):
        dk.load(file, solver=PINN)


def test_what_a_file_cannot_hold_is_refused_before_it_is_lost(tmp_path):
    class Hidden(Regression):
        def fit(self, job):
            self.function = lambda t, x: (0.44 * (0.5 - t)).exp() * x[:, 0] ** 2

        def u(self, t, x):
            return self.function(t, x)

    with pytest.raises(dk.InputError, match="Hidden keeps part of what it learned"):
        dk.solve(PDE, solver=Hidden(), effort="quick").save(tmp_path / "solution.pt")


def test_the_contracts_catch_a_state_that_checkpoints_lack():
    class Forgetful(PINN):
        calls = 0

        def loss(self, noise):
            self.calls += 1
            return super().loss(noise) * self.calls

    with pytest.raises(AssertionError, match="a resumed run ends elsewhere"):
        resumes(Forgetful(steps=60, batch=8))


DECAYING = dk.Optimizer(factory=ADAMW, schedule="decay")


@pytest.mark.parametrize(
    "make",
    [
        partial(dk.FixedPoint, steps=16, paths=64, fits=16),
        partial(dk.DeepBSDE, steps=96, dates=4),
        partial(dk.Backward, steps_per_date=24, dates=4),
        partial(dk.RandomTimeFixedPoint, rounds=16, points=128, n_inner=8, final_samples=2**14),
    ],
)
def test_built_in_solvers_take_an_outside_network_and_optimizer(make):
    solution = solves(PDE, make(network=partial(tanh_network, width=24), optimizer=DECAYING))
    assert solution.answer.made_with["network"].items() >= {"factory": "tanh_network", "width": 24}.items()
    assert solution.answer.made_with["optimizer"].items() >= {"name": "AdamW", "learning_rate": 1e-2}.items()


def test_a_network_is_given_again_by_its_factory(tmp_path):
    network = dk.Network(name="per_step", factory=tanh_network)
    solution = dk.solve(PDE, solver=dk.DeepBSDE(network=network, steps=40, dates=3), effort="quick")
    solution.save(file := tmp_path / "solution.pt")
    assert dk.load(file, network=tanh_network).answer.raw_value() == solution.raw_value
    with pytest.raises(dk.InputError, match="not the one that made"):
        dk.load(file, network=partial(tanh_network, width=8))


def test_a_scheduler_resumes_and_an_optimizer_may_need_a_closure():
    cosine = partial(torch.optim.lr_scheduler.CosineAnnealingLR, T_max=60)
    resumes(PINN(steps=60, batch=8, optimizer=dk.Optimizer(factory=ADAMW, schedule=cosine)))
    lbfgs = partial(torch.optim.LBFGS, max_iter=10, line_search_fn="strong_wolfe")
    raw = trained(PDE, PINN(steps=3, optimizer=lbfgs)).raw_value()
    assert raw == pytest.approx(PDE.reference.value.mean, rel=0.02)


def test_watching_leaves_batch_statistics_alone():
    class Normalised(PINN):
        def loss(self, noise):
            t, x = self.job.points(8, noise)
            return (self.u(t, x) - 1).square().mean()

    resumes(Normalised(steps=60, network=lambda i, o: two_layers(nn.BatchNorm1d(8))(i, o)))


def variant(**methods):
    return type("Mine", (PINN,), methods)()


def two_layers(middle):
    return lambda inputs, outputs: nn.Sequential(nn.Linear(inputs, 8), middle, nn.Linear(8, outputs))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: PINN, r"Call it to make one: PINN\(\)"),
        (type("Mine", (dk.Solver,), {}), r"Mine lacks the method fit\(job\)"),
        (type("Mine", (dk.DeepSolver,), {"u": PINN.u}), r"Mine lacks the method loss\(noise\)"),
        (lambda: variant(__init__=lambda self: None), r"super\(\).__init__\(\)"),
        (lambda: variant(u=lambda self, t, x: x), r"Mine.u\(t, x\) returned shape"),
        (
            lambda: variant(loss=lambda self, noise: noise.normal(3)),
            r"Mine.loss must return a scalar.*\(3,\)",
        ),
        (lambda: variant(handles=["terminal"]), "Mine solver does not handle `driver`"),
        (lambda: variant(loss=lambda self, noise: noise.normal(3).sum()), "got one without"),
        (
            lambda: PINN(optimizer=dk.Optimizer(factory=ADAMW, schedule=ONE_CYCLE)),
            "OneCycleLR ran out.*1,000",
        ),
        (lambda: PINN(steps=None), "PINN.steps must be a whole number"),
        (lambda: PINN(network="lstm"), "no network 'lstm'"),
        (lambda: dk.FixedPoint(network=nn.Linear(2, 1)), "network must be a name or a factory"),
        (lambda: dk.FixedPoint(network=lambda inputs: None), r"cannot be built. It is called with two sizes"),
        (lambda: dk.Backward(network=lambda i, o: nn.Linear(i, 7)), r"returned shape .* to \(B, 1\)"),
        (lambda: dk.FixedPoint(network=two_layers(nn.ReLU())), "has kinks or jumps"),
        (lambda: dk.FixedPoint(network=two_layers(nn.Dropout())), "no batch normalisation or dropout"),
        (lambda: dk.DeepBSDE(network=dk.Network(name="lstm", factory=tanh_network)), "takes no factory"),
        (lambda: dk.FixedPoint(optimizer=lambda weights: weights), "returned a list.*torch Optimizer"),
        (lambda: dk.FixedPoint(optimizer=dk.Optimizer(factory=ADAMW, learning_rate=1)), "its own rate"),
    ],
)
def test_a_part_that_cannot_work_is_refused_by_name(make, message):
    with pytest.raises(dk.InputError, match=message):
        dk.solve(PDE, solver=make(), effort="quick")


def test_a_term_that_a_solver_does_not_list_is_refused():
    with pytest.raises(dk.InputError, match="Regression solver does not handle `region`"):
        dk.solve(replace(PDE, region=dk.Box(low=0.5, high=2)), solver=Regression())


def test_lightnings_loggers_and_callbacks_work(tmp_path):
    logger = pl.loggers.CSVLogger(tmp_path)
    stopper = pl.callbacks.EarlyStopping("loss", min_delta=1e9, patience=2)
    callbacks = [pl.callbacks.LearningRateMonitor("step"), stopper, pl.callbacks.TQDMProgressBar()]
    trained(PDE, PINN(steps=200, batch=8), runtime=dk.Runtime(callbacks=callbacks, loggers=[logger]))
    rows = pd.read_csv(f"{logger.log_dir}/metrics.csv")
    assert rows.dropna(subset="loss").step.tolist() == [19, 39, 59]
    assert rows["lr-AdamW"].max() == 1e-2
    assert "AdamW" in (tmp_path / logger.log_dir / "hparams.yaml").read_text()
    with pytest.raises(dk.InputError, match=r"EarlyStopping 'val_loss'\. Choose one of: loss"):
        trained(PDE, PINN(steps=1), runtime=dk.Runtime(callbacks=[pl.callbacks.EarlyStopping("val_loss")]))
    with pytest.raises(dk.InputError, match=r"ModelCheckpoint.*dk.Checkpoints"):
        dk.Runtime(callbacks=[pl.callbacks.ModelCheckpoint()])


class Reverting(dk.Process):
    def mu(self, t, x):
        return -x

    def sigma(self, t, x):
        return torch.full_like(x, 0.5)


def test_the_contract_of_a_process():
    for process in (Reverting(), dk.GeometricBrownian(0.1, 0.3), dk.CIR(1.0, 1.0, 0.5)):
        dk.testing.check_process(process, [1.0, 2.0])
    dk.testing.check_process(type("Mine", (Reverting,), {"confine": lambda self, x: x.relu()})(), [1.0, 2.0])


@pytest.mark.parametrize(
    ("members", "message"),
    [
        ({"sigma": lambda self, t, x: t}, r"Mine.sigma\(t, x\) returned shape"),
        ({"step": lambda self, t, x, h, dw: x - x * h + dw / 2}, r"Mine.step.*Use h\[:, None\]"),
        ({"exact": True}, "Mine is marked `exact`"),
    ],
)
def test_a_broken_process_is_named(members, message):
    with pytest.raises(AssertionError, match=message):
        dk.testing.check_process(type("Mine", (Reverting,), members)(), [1.0, 2.0])
