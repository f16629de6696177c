import pickle

import pytest
import torch

import deepkac as dk
from deepkac.particles.catalogue import MODELS


@pytest.mark.parametrize("make", MODELS.values(), ids=MODELS)
def test_a_catalogue_model_and_its_fit_are_pickled(make):
    model, sizes = make(), {"particles": 12, "steps": 20, "horizon": 2.0}
    paths = dk.simulate(model, **sizes)
    assert torch.equal(dk.simulate(pickle.loads(pickle.dumps(model)), **sizes).values, paths.values)
    name, *others = model.parameters
    fit = dk.fit(model, paths, fixed=others)
    copy = pickle.loads(pickle.dumps(fit))
    assert repr(copy) == repr(fit)
    assert copy.profile(name, 3)[1] == pytest.approx(fit.profile(name, 3)[1], nan_ok=True)
