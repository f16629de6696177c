import errno
import os
import pickle
import re
import resource
from contextlib import contextmanager
from pathlib import Path

import pytest
import torch
from matplotlib.figure import Figure

import deepkac as dk
from deepkac.core.storage.files import atomic_path, writing
from deepkac.particles.catalogue import linear

STORED_SOLUTION = Path(__file__).parents[1] / "stored/v1/solved/solution.pt"


def test_torch_can_save_under_a_name_without_an_extension(tmp_path):
    with atomic_path(tmp_path / "plain") as scratch:
        torch.save([1], scratch)
    assert torch.load(tmp_path / "plain", weights_only=True) == [1]


def test_a_folder_is_not_taken_for_a_file(tmp_path):
    with pytest.raises(dk.InputError, match="is a folder"), atomic_path(tmp_path):
        pass


def save_atomically(write):
    def save(path):
        with atomic_path(path) as scratch:
            write(scratch)

    return save


def figure():
    drawing = Figure()
    drawing.subplots().plot([0, 1])
    return drawing


def save_paths(path):
    dk.simulate(linear(), particles=100, steps=50, horizon=1.0).save(path)


WRITERS = {
    "solution.pt": lambda path: dk.load(STORED_SOLUTION).save(path),
    "paths.npz": save_paths,
    "paths.csv": save_paths,
    "paths.parquet": save_paths,
    "figure.png": save_atomically(lambda path: figure().savefig(path)),
    "weights.pt": save_atomically(lambda path: torch.save(torch.zeros(10_000), path)),
}


@contextmanager
def files_of_at_most(size):
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


@pytest.mark.parametrize("name", WRITERS)
def test_a_write_that_runs_out_of_room_says_so_and_leaves_the_earlier_file(tmp_path, name):
    path = tmp_path / name
    WRITERS[name](path)
    earlier = path.read_bytes()
    message = f"Cannot write {re.escape(str(path))}: the file is larger than allowed"
    with pytest.raises(dk.WriteError, match=message), files_of_at_most(2000):
        WRITERS[name](path)
    assert list(tmp_path.iterdir()) == [path]
    assert path.read_bytes() == earlier


@pytest.mark.parametrize(
    ("number", "cause"),
    [(errno.ENOSPC, "disk is full"), (errno.EROFS, "read-only"), (errno.EACCES, "read-only for you")],
)
def test_a_refusal_is_named_with_its_remedy(tmp_path, number, cause):
    with pytest.raises(dk.WriteError, match=f"{tmp_path.name}: .*{cause}. ") as raised, writing(tmp_path):
        raise OSError(number, os.strerror(number))
    assert raised.value.errno == number
    assert str(pickle.loads(pickle.dumps(raised.value))) == str(raised.value)


def test_a_file_in_place_of_a_folder_is_named(tmp_path):
    (tmp_path / "taken").touch()
    with pytest.raises(dk.WriteError, match="a file stands where a folder is needed"):
        save_paths(tmp_path / "taken" / "paths.npz")


def test_other_errors_pass_through(tmp_path):
    with pytest.raises(RuntimeError, match="a bug"), writing(tmp_path):
        raise RuntimeError("a bug")


def test_the_file_is_flushed_before_it_takes_its_name_and_the_folder_after(tmp_path, monkeypatch):
    path, flushed = tmp_path / "file", []
    monkeypatch.setattr(os, "fsync", lambda handle: flushed.append((os.fstat(handle).st_ino, path.exists())))
    with atomic_path(path) as scratch:
        scratch.write_text("text")
    assert flushed == [(path.stat().st_ino, False), (tmp_path.stat().st_ino, True)]
