import math

import pytest
import pytorch_lightning as pl
import torch
from pinn import PINN, tanh_network

import deepkac as dk
from deepkac.core import noise
from deepkac.pde import attempts, catalogue
from deepkac.pde.accuracy import Scorer
from deepkac.pde.correction import budget, interval
from deepkac.pde.effort import EFFORTS
from deepkac.pde.equation import Equation
from deepkac.pde.pilot.survey import run_pilot
from deepkac.pde.solvers.job import Job
from deepkac.pde.solvers.options import SOLVERS

from .backend import counting

BRISK = dk.Optimizer(learning_rate=2e-2)
# The arguments that make each solver brief, and one network of each kind that it has.
BRIEF = {
    "fixed_point": (dk.FixedPoint, {"steps": 2, "paths": 256, "nodes": 2, "fits": 2, "batch": 256}, [None]),
    "fixed_point_random_time": (
        dk.RandomTimeFixedPoint,
        {"rounds": 3, "points": 64, "n_inner": 4, "final_samples": 1024},
        ["autodiff", "shared", "separate"],
    ),
    "deep_bsde": (
        dk.DeepBSDE,
        {"steps": 6, "batch": 64, "dates": 3, "optimizer": BRISK},
        ["merged_residual", "merged_shortcut", "per_step", "per_step_residual", "lstm", "lstm_hybrid"],
    ),
    "backward": (
        dk.Backward,
        {"steps_per_date": 4, "batch": 64, "dates": 2, "optimizer": BRISK},
        ["autodiff", "separate"],
    ),
    "multilevel_picard": (dk.MultilevelPicard, {"replicates": 16, "levels": 3}, [None]),
}
PDE = catalogue.barenblatt(dim=2, horizon=0.5, volatility=0.2, rate=0.4)
POINTS = PDE.x0 * torch.tensor([[0.95], [1.0], [1.05]])


@pytest.fixture(autouse=True)
def few_and_equal_paths(monkeypatch, shared_draws):
    """Both devices then draw the same paths, so that their answers differ by rounding alone."""
    monkeypatch.setattr(noise, "_FEW", math.inf)
    monkeypatch.setitem(EFFORTS, "quick", EFFORTS["quick"]._replace(points=1, most_points=1))
    monkeypatch.setattr(interval.Correction, "_may_halve", lambda *_: False)
    monkeypatch.setattr(budget, "_WIDE", math.inf)
    monkeypatch.setattr(attempts, "_WIDE", math.inf)
    monkeypatch.setattr(interval, "_FEWEST_PATHS", 256)


def solved(pde, solver="fixed_point", *, settings=None, **options):
    make, brief, _ = BRIEF[solver]
    return dk.solve(pde, solver=make(**brief | (settings or {})), effort="quick", **options)


def trained(solver, runtime, **settings):
    """The answer alone, which costs far less than its error bar."""
    (make, brief, _), equation = BRIEF[solver], Equation(PDE, runtime.device)
    return make(**brief | settings).run(Job(equation, run_pilot(equation, 0), "quick", 0, runtime))


def heat(**changes):
    settings = {"process": dk.Brownian(), "terminal": lambda x: x.square().sum(-1), "horizon": 1.0}
    return dk.PDE(**settings | {"x0": torch.zeros(2)} | changes)


def assert_agree(first, second):
    """Rounding can give the search other lines, and the error bar other paths. They then differ by chance."""
    assert second.half_width / 3 < first.half_width < 3 * second.half_width < math.inf
    assert first.mean == pytest.approx(second.mean, abs=2 * math.hypot(first.half_width, second.half_width))


def assert_same_network(first, second):
    """Nearly the same: each device has a generator of its own for the first weights."""
    assert first.raw_value == pytest.approx(second.raw_value, abs=abs(second.value.mean) / 50)
    assert_agree(first.value, second.value)


@pytest.mark.parametrize(("solver", "network"), [(name, net) for name in SOLVERS for net in BRIEF[name][2]])
def test_every_solver_agrees_with_the_cpu_and_its_file_opens_on_either(gpu, solver, network, tmp_path):
    here, there = (solved(PDE, solver, settings={"network": network}, device=on) for on in ("cpu", gpu))
    assert_same_network(there, here)
    assert_agree(there.driverless_value, here.driverless_value)
    scorer = Scorer(PDE, points=256)
    for solution, other in [(here, gpu), (there, torch.device("cpu"))]:
        solution.save(tmp_path / "solution.pt")
        loaded = dk.load(tmp_path / "solution.pt", device=other)
        assert (loaded.value, loaded.answer.equation.device) == (solution.value, other)
        assert scorer.errors(loaded.answer) == pytest.approx(scorer.errors(solution.answer), abs=1e-4)


def dense_sigma(t, x):
    return torch.stack([x.cos() / 4 + 1, x.sin() / 4], -1)


EQUATIONS = {
    "in logs": heat(terminal=lambda x: (2 * x[:, 0]).exp(), driver=lambda t, x, y, z: -y * y.abs().log()),
    "a box": heat(region=dk.Box(low=-1, high=[1, 2])),
    "a distribution as region": heat(region=torch.distributions.Normal(0.0, 1.0)),
    "dense noise": heat(process=dk.Diffusion(lambda t, x: -x / 2, dense_sigma), horizon=0.25),
    "correlation": heat(
        process=dk.Brownian(0.0, [2.0, 0.5], correlation=0.6), gradient_driver=lambda t, x, y, p: p[:, 0]
    ),
    "no noise": heat(process=dk.Brownian(0.0, [1.0, 0.0]), x0=torch.ones(2)),
    "a kink": heat(terminal=lambda x: x.amax(-1)),
    "a jump": heat(terminal=lambda x: (x[:, 0] > 0).to(x), driver=lambda t, x, y, z: -y / 10),
    "a brief payment": heat(driver=lambda t, x, y, z: 1e3 * ((t > 0.3) & (t < 0.301))),
    "a far goal": heat(
        terminal=lambda x: -30.0 * (x[:, 0] > 6), driver=lambda t, x, y, z: -z.square().sum(-1) / 2
    ),
    "Heston": heat(process=dk.Heston(rate=1.0, level=0.04, volatility=0.2, correlation=-0.5), x0=[1.0, 0.04]),
    "CIR in float64": heat(process=dk.CIR(1.0, 0.04, 0.1), x0=torch.full((2,), 0.04, dtype=torch.float64)),
}


@pytest.mark.parametrize("name", EQUATIONS)
def test_every_kind_of_equation_agrees_with_the_cpu(gpu, name):
    here, there = (solved(EQUATIONS[name], device=on) for on in ("cpu", gpu))
    assert there.answer.equation.device == gpu
    assert there.diagnostics["in_logs"] or name != "in logs"
    assert_same_network(there, here)


def test_a_rare_payoff_is_found(gpu):
    value = solved(heat(terminal=lambda x: (x[:, 0] > 3.5).to(x)), device=gpu).value
    assert abs(value.mean - math.erfc(3.5 / 2**0.5) / 2) < 2.3 * value.half_width < 2e-3


@pytest.mark.parametrize("name", catalogue.EQUATIONS)
def test_every_equation_of_the_catalogue_has_the_cpus_functions(gpu, name):
    pde = catalogue.EQUATIONS[name]()
    here, there = Equation(pde), Equation(pde, gpu)
    t, x = torch.full((4,), pde.horizon / 2).to(pde.x0), pde.x0 + torch.linspace(0, 0.01, 4)[:, None]
    arguments = t, x, here.g(x), here.z(t, x, torch.ones_like(x) / 10)
    moved = [argument.to(gpu) for argument in arguments]
    torch.testing.assert_close(there.g(moved[1]).cpu(), here.g(x))
    torch.testing.assert_close(there.f(*moved).cpu(), here.f(*arguments))


def test_a_problem_made_of_gpu_tensors_is_solved_there(gpu):
    ones = torch.ones(2, device=gpu)
    pde = heat(
        process=dk.Brownian(0 * ones, ones, correlation=torch.eye(2, device=gpu)),
        terminal=lambda x: x.square() @ ones,
        region=torch.distributions.Normal(ones, ones / 4),
        x0=ones,
    )
    solution = solved(pde, runtime=dk.Runtime())
    assert solution.u(0, ones).device == gpu
    assert abs(solution.value.mean - 4) < 2.3 * solution.value.half_width < 0.2


@pytest.mark.parametrize("name", catalogue.EQUATIONS)
def test_the_catalogue_has_its_references_when_the_gpu_is_the_default_device(gpu, name):
    def value():
        reference = catalogue.EQUATIONS[name]().reference
        return reference and reference.value

    with gpu:
        found = value()
    assert found == value()


def test_a_solution_takes_points_from_anywhere_and_answers_on_its_device(gpu, tmp_path):
    there = solved(PDE, device=gpu)
    there.save(tmp_path / "solution.pt")
    here, t = dk.load(tmp_path / "solution.pt"), torch.tensor([0.2, 0.3, 0.5])
    for method in ("u", "grad", "z", "covers"):
        for points in [(t, POINTS), (t.to(gpu), POINTS.to(gpu)), (t.numpy(), POINTS.tolist())]:
            expected, found = getattr(here, method)(*points), getattr(there, method)(*points)
            assert (expected.device.type, found.device) == ("cpu", gpu)
            torch.testing.assert_close(found.cpu(), expected, rtol=1e-4, atol=1e-5)
    assert_agree(there.estimate(0.2, POINTS[0]), here.estimate(0.2, POINTS[0].to(gpu)))
    torch.testing.assert_close(*(Scorer(PDE).traces(solution.answer).u for solution in (here, there)))


class Crash(pl.Callback):
    def on_train_batch_start(self, trainer, module, batch, index):
        if index == 1:
            raise KeyError


@pytest.mark.parametrize(
    ("solver", "settings"),
    [
        ("fixed_point", {"steps": 4}),
        ("fixed_point_random_time", {}),
        ("deep_bsde", {"network": "per_step", "steps": 24}),
        ("backward", {}),
    ],
)
def test_a_resumed_solve_gives_the_same_bits_with_less_work(gpu, solver, settings, tmp_path):
    def run(*callbacks, folder):
        checkpoints = dk.Checkpoints(tmp_path / folder, seconds=1e-9)
        runtime = dk.Runtime(device=gpu, callbacks=callbacks, checkpoints=checkpoints)
        with counting() as work:
            return trained(solver, runtime, **settings).raw_value(), work

    with pytest.raises(KeyError):
        run(Crash(), folder="stopped")
    (resumed, rest), (whole, everything) = run(folder="stopped"), run(folder="whole")
    assert resumed == whole
    assert rest.kernels < everything.kernels


@pytest.mark.parametrize("solver", [name for name in SOLVERS if name != "multilevel_picard"])
def test_a_training_step_never_waits_for_the_device(gpu, solver, monkeypatch):
    steps, advance = [], BRIEF[solver][0].advance

    def counted(self, *arguments):
        with counting() as work:
            steps.append(work)
            return advance(self, *arguments)

    monkeypatch.setattr(BRIEF[solver][0], "advance", counted)
    trained(solver, dk.Runtime(device=gpu))
    assert min(work.kernels for work in steps) > 0
    assert [work.waits for work in steps[1:]] == [0] * (len(steps) - 1)


def test_no_product_is_rounded_to_tf32(gpu, allow_tf32, tmp_path):
    pde = heat(process=dk.Brownian(correlation=0.6), terminal=lambda x: x.sum(-1).square())
    allow_tf32()
    with counting() as work:
        solved(pde, device=gpu).save(tmp_path / "solution.pt")
        loaded = dk.load(tmp_path / "solution.pt", pde, device=gpu)
        for method in (loaded.u, loaded.grad, loaded.z, loaded.covers, loaded.estimate):
            method(0.5, pde.x0)
    assert work.rounded == 0
    assert torch.get_float32_matmul_precision() == "high"


def test_outside_parts_follow_the_device_and_open_on_the_other(gpu, tmp_path):
    method = dk.FixedPoint(**BRIEF["fixed_point"][1], network=tanh_network, optimizer=torch.optim.AdamW)
    for solver in (PINN(steps=2, batch=16), method):
        there = dk.solve(PDE, solver=solver, effort="quick", device=gpu)
        there.save(tmp_path / "solution.pt")
        here = dk.load(tmp_path / "solution.pt", solver=solver, device="cpu")
        torch.testing.assert_close(here.u(0.25, POINTS), there.u(0.25, POINTS).cpu())

    def exact(t, x):
        return (0.44 * (0.5 - t)).exp() * x.square().sum(-1)

    judged = dk.assess(PDE, exact, effort="quick", device=gpu)
    assert judged.value.mean == pytest.approx(PDE.reference.value.mean, abs=2.5 * judged.value.half_width)
