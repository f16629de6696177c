"""Which device a computation runs on."""

import torch

from deepkac.core.errors import InputError

type Device = str | torch.device


def usable_device(*choices: Device | None) -> torch.device:
    """The first choice that is not None, or else the CPU, once it is known to compute in float64.

    It is named as its tensors name it, so "cuda" becomes "cuda:0".
    """
    choice = next((choice for choice in choices if choice is not None), "cpu")
    if str(choice).partition(":")[0] == "mps":
        raise InputError(
            "Apple's MPS device has no float64, in which estimates and their errors are summed. "
            "Pass device='cpu'."
        )
    try:
        probe = torch.ones(1, dtype=torch.float64, device=choice)
        probe.item()
    except (RuntimeError, AssertionError, TypeError, ImportError) as error:  # each backend has its own
        reason = str(error).partition("\n")[0]
        raise InputError(
            f"The device {choice!r} cannot be used here ({reason}). Pass device='cpu'."
        ) from error
    return probe.device
