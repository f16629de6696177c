"""Keeps one wild path, such as a driver that divides by z produces, from undoing a training."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

_MOST_OVER_USUAL = 10  # no less, or the paths that reach a rare payoff would count for too little
_FORGETTING = 0.1


class SpikeGuard(nn.Module):
    """Shortens a gradient that is many times as long as the recent ones. Others pass unchanged."""

    usual: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("usual", torch.zeros(()))

    def forward(self, weights: Sequence[Tensor]) -> None:
        length = nn.utils.get_total_norm([weight.grad for weight in weights if weight.grad is not None])
        has_history = self.usual > 0
        kept = torch.where(has_history, length.minimum(_MOST_OVER_USUAL * self.usual), length)
        share = torch.where(kept < length, kept / length, 1)
        for weight in weights:
            if weight.grad is not None:
                weight.grad.mul_(share)
        self.usual.copy_(torch.where(has_history, self.usual + _FORGETTING * (kept - self.usual), kept))
