from pathlib import Path

import pytest

import deepkac as dk


@pytest.fixture(scope="session")
def public_data():
    folder = Path(__file__).parents[3] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the public data sets are not here")
    return folder


@pytest.fixture(scope="session")
def samples():
    """Data sets from a scheme `substeps` times finer than they are observed, which a fit is not told."""

    def make(model, count, *, particles=100, steps=30, horizon=3.0, substeps=40, **options):
        sizes = {"particles": particles, "steps": steps * substeps, "horizon": horizon, "replicates": count}
        values = dk.simulate(model, **sizes, keep=substeps, **options).values.double()
        return [dk.read_paths(sample, dt=horizon / steps) for sample in values.unbind(1)]

    return make
