import pytest
import torch

import deepkac as dk
from deepkac.core.files import atomic_path


def test_torch_can_save_under_a_name_without_an_extension(tmp_path):
    with atomic_path(tmp_path / "plain") as scratch:
        torch.save([1], scratch)
    assert torch.load(tmp_path / "plain", weights_only=True) == [1]


def test_a_folder_is_not_taken_for_a_file(tmp_path):
    with pytest.raises(dk.InputError, match="is a folder"), atomic_path(tmp_path):
        pass
