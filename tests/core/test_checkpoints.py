"""A checkpoint resumes the computation that wrote it, or is refused."""

import dataclasses
import errno
import os
import shutil

import pytest
import pytorch_lightning as pl
import torch
from torch.distributions import Beta

import deepkac as dk
from deepkac.core.storage import torch_files
from deepkac.core.storage.envelope import Format
from deepkac.particles.catalogue import ckls


class Stopped(Exception):
    pass


class StopAfterOneBatch(pl.Callback):
    """Ends the run as its second batch begins, and notes where the first began."""

    def on_train_batch_start(self, trainer, module, batch, index):
        if index:
            raise Stopped
        self.step, self.weights = batch, [weight.clone() for weight in module.learner.parameters()]


def equation(**changes):
    parts = {
        "process": dk.Brownian(),
        "terminal": lambda x: x.sum(-1).sin(),
        "driver": lambda t, x, y, z: 0.1 * y.cos(),
        "x0": [0.1, 0.2],
        "horizon": 1.0,
        "region": Beta(2.0, 2.0),
    }
    return dk.PDE(**parts | changes)


def one_batch(folder, pde=None, seed=0, **settings):
    watch = StopAfterOneBatch()
    runtime = dk.Runtime(callbacks=[watch], checkpoints=dk.Checkpoints(folder, seconds=0))
    solver = dk.FixedPoint(**{"steps": 9, "paths": 16, "fits": 2} | settings)
    with pytest.raises(Stopped):
        dk.solve(pde or equation(), solver=solver, effort="quick", seed=seed, runtime=runtime)
    return watch


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    one_batch(folder := tmp_path_factory.mktemp("checkpoints"))
    return folder / "call0-rank0-step1.pt"


@pytest.fixture
def path(original, tmp_path):
    return tmp_path / os.path.basename(shutil.copy(original, tmp_path))


def as_version_1(path, change_start=lambda start: start):
    content = torch.load(path, weights_only=True)["content"]
    kept = {key: content[key] for key in ("ranks", "step", "seconds", "module", "optimizers")}
    torch.save(kept | {"format": 1, "fingerprint": change_start(content["start"])}, path)
    return content["module"]


CHANGES = {
    "driver": {"pde": equation(driver=lambda t, x, y, z: 0.1001 * y.cos())},
    "terminal function": {"pde": equation(terminal=lambda x: x.sum(-1).sin() + 1e-4)},
    "far from the paths": {"pde": equation(terminal=lambda x: x.sum(-1).clamp(max=9).sin())},
    "at some times": {"pde": equation(driver=lambda t, x, y, z: 0.1 * y.cos() + ((t - 0.3).abs() < 1e-4))},
    "diffusion": {"pde": equation(process=dk.Brownian(volatility=1.0001))},
    "horizon": {"pde": equation(horizon=1.0001)},
    "dimension": {"pde": equation(x0=[0.1])},
    "region": {"pde": equation(region=Beta(2.0, 2.001))},
    "seed": {"seed": 1},
    "learning_rate": {"optimizer": dk.Optimizer(learning_rate=1.1e-2)},
    "choice of settings": {"batch": 255},
    "paths": {"paths": 17},
}


@pytest.mark.parametrize("part", CHANGES)
def test_a_slightly_different_problem_or_setting_is_refused(path, part):
    with pytest.raises(dk.InputError, match=f"another problem, or other settings: its .*{part}"):
        one_batch(path.parent, **CHANGES[part])
    assert path.exists()


def test_other_rounding_is_the_same_problem(path):
    rounded = equation(terminal=lambda x: x.double().sum(-1).sin() * (1 + 3e-7))
    assert one_batch(path.parent, rounded).step == 1


@pytest.mark.parametrize("version", [1, 2])
def test_one_changed_bit_of_a_weight_is_damage(path, version):
    state = as_version_1(path) if version == 1 else torch.load(path, weights_only=True)["content"]["module"]
    data = bytearray(path.read_bytes())
    data[data.index(state["mean_weights"].numpy().tobytes()) + 41] ^= 1
    path.write_bytes(data)
    with pytest.raises(dk.InputError, match=f"{path.name} is damaged"):
        one_batch(path.parent)


FOREIGN = {
    "cut short": lambda path: path.write_bytes(path.read_bytes()[:200]),
    "a list": lambda path: torch.save([1], path),
    "another program's": lambda path: torch.save({"state_dict": {}}, path),
    "missing keys": lambda path: torch.save({"format": 1, "ranks": 1, "fingerprint": [9, 0]}, path),
    "no content": lambda path: torch.save({"format": "deepkac checkpoint", "version": 2}, path),
    "a solution": lambda path: torch_files.save(path, Format("deepkac solution", ""), {}),
}


@pytest.mark.parametrize("spoil", FOREIGN.values(), ids=FOREIGN)
def test_a_foreign_file_is_named(path, spoil):
    spoil(path)
    with pytest.raises(dk.InputError, match=f"{path.name} is damaged, or is not a deepkac checkpoint"):
        one_batch(path.parent)


def test_an_odd_name_and_a_newer_version_are_explained(path):
    torch_files.save(path, Format("deepkac checkpoint", "", [dict, dict]), {})
    with pytest.raises(dk.InputError, match="version 3, from a newer deepkac"):
        one_batch(path.parent)
    path.rename(path.with_stem(f"{path.stem} copy"))
    with pytest.raises(dk.InputError, match=r"copy\.pt is not named as"):
        one_batch(path.parent)


@pytest.mark.filterwarnings("error")
def test_version_1_resumes_and_is_saved_as_version_2(path):
    as_version_1(path)
    assert one_batch(path.parent).step == 1
    (later,) = path.parent.iterdir()
    assert torch.load(later, weights_only=True)["version"] == 2


def test_version_1_of_a_changed_method_is_a_warm_start(path):
    saved = as_version_1(path, lambda start: [start[0] + 5, *start[1:]])
    with pytest.raises(dk.InputError, match="its network differs"):
        one_batch(path.parent, network=dk.Network(width=8))
    with pytest.raises(dk.InputError, match="its seed differs"):
        one_batch(path.parent, seed=1)
    with pytest.warns(UserWarning, match="warm start"):
        watch = one_batch(path.parent)
    assert watch.step == 0
    assert all(any(torch.equal(w, s) for s in saved.values() if torch.is_tensor(s)) for w in watch.weights)


def test_the_last_checkpoint_survives_a_full_disk(path, monkeypatch):
    def full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", full)
        with pytest.raises(dk.WriteError, match=r"step2\.pt: the disk is full"):
            one_batch(path.parent)
    assert list(path.parent.iterdir()) == [path]
    assert one_batch(path.parent).step == 1


def test_a_fit_refuses_other_data_another_model_and_another_estimator(tmp_path):
    def fit(model, paths, **options):
        return dk.fit(model, paths, runtime=dk.Runtime(checkpoints=dk.Checkpoints(tmp_path)), **options)

    model, paths = ckls(), dk.simulate(ckls(), particles=20, steps=50, horizon=1.0, keep=2)
    first = fit(model, paths)
    changed = paths.values.clone()
    changed[7, 3] += 0.01
    other_model = dataclasses.replace(model, drift=lambda s, p: p.a + 1.01 * p.b * s.x)
    with pytest.raises(dk.InputError, match="its data"):
        fit(model, dataclasses.replace(paths, values=changed))
    with pytest.raises(dk.InputError, match="model differs"):
        fit(other_model, paths)
    with pytest.raises(dk.InputError, match="its estimator differs"):
        fit(model, paths, estimator="euler")
    assert fit(model, paths).parameters == first.parameters
