"""The SOAP optimizer (Vyas et al., 2024): Adam in the eigenbases of each weight's gradient covariances."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

_WIDEST_ROTATED = 256  # a longer axis is left as it is, so that cost stays linear in the dimension
_REFRESH_EVERY = 20


class SoapOptimizer(torch.optim.Optimizer):
    """For small networks, where the count of tensor operations is the cost: all moments share one vector."""

    def __init__(
        self, parameters: Iterable[Tensor], lr: float, betas: tuple[float, float] = (0.9, 0.98)
    ) -> None:
        super().__init__(parameters, {"lr": lr, "betas": betas, "step": 0})
        self.weights: list[Tensor] = self.param_groups[0]["params"]
        self.matrices = [
            weight.data.view(-1, weight.shape[-1] if weight.ndim else 1) for weight in self.weights
        ]
        self.rotated = torch.cat([matrix.flatten() for matrix in self.matrices])
        self.rotated_parts = self._split(self.rotated)
        self.state[self.weights[0]].update(mean=0 * self.rotated, square=0 * self.rotated)
        for weight, matrix in zip(self.weights, self.matrices, strict=True):
            for side, size in zip(("left", "right"), matrix.shape, strict=True):
                if 1 < size <= _WIDEST_ROTATED:
                    self.state[weight][side] = torch.eye(size).to(matrix)
                    self.state[weight][f"{side}_covariance"] = matrix.new_zeros(size, size)

    @torch.no_grad()
    def step(self, closure: Any = None) -> None:  # type: ignore[override]
        group = self.param_groups[0]
        group["step"] += 1
        step, (momentum, memory) = group["step"], group["betas"]
        states = [self.state[weight] for weight in self.weights]
        mean, square = states[0]["mean"], states[0]["square"]
        slopes = [
            torch.zeros_like(matrix) if weight.grad is None else weight.grad.reshape(matrix.shape)
            for weight, matrix in zip(self.weights, self.matrices, strict=True)
        ]
        if step % 2 or step < _REFRESH_EVERY:
            for state, slope in zip(states, slopes, strict=True):
                if "left" in state:
                    state["left_covariance"].addmm_(slope, slope.T, beta=memory**2)
                if "right" in state:
                    state["right_covariance"].addmm_(slope.T, slope, beta=memory**2)
        if step % _REFRESH_EVERY == 0 or step in (1, 3, 8):
            for parts in zip(states, self._split(mean), self._split(square), strict=True):
                _refresh(*parts)
        for state, slope, part in zip(states, slopes, self.rotated_parts, strict=True):
            part.copy_(_into_bases(state, slope))
        mean.lerp_(self.rotated, 1 - momentum)
        square.mul_(memory).addcmul_(self.rotated, self.rotated, value=1 - memory)
        torch.div(mean, square.sqrt().add_(1e-12), out=self.rotated).clamp_(-2, 2)
        rate = group["lr"] * (1 - memory**step) ** 0.5 / (1 - momentum**step)
        for state, matrix, part in zip(states, self.matrices, self.rotated_parts, strict=True):
            # A step in a long row moves its output by the root of its length.
            matrix.sub_(_out_of_bases(state, part), alpha=rate * min(1.0, (32 / matrix.shape[1]) ** 0.5))

    def _split(self, vector: Tensor) -> list[Tensor]:
        parts = vector.split([matrix.numel() for matrix in self.matrices])
        return [part.view_as(matrix) for part, matrix in zip(parts, self.matrices, strict=True)]


def _into_bases(state: dict[str, Tensor], matrix: Tensor) -> Tensor:
    matrix = state["left"].T @ matrix if "left" in state else matrix
    return matrix @ state["right"] if "right" in state else matrix


def _out_of_bases(state: dict[str, Tensor], matrix: Tensor) -> Tensor:
    matrix = state["left"] @ matrix if "left" in state else matrix
    return matrix @ state["right"].T if "right" in state else matrix


def _refresh(state: dict[str, Tensor], mean: Tensor, square: Tensor) -> None:
    """One power iteration on each basis, with the moments carried over to the new one."""
    unrotated = _out_of_bases(state, mean)
    for axis, side in enumerate(("left", "right")):
        if side in state:
            basis, covariance = state[side], state[f"{side}_covariance"]
            image = (covariance / (covariance.trace() + 1e-30)) @ basis + 1e-7 * basis
            order = (basis * image).sum(0).argsort(descending=True)
            state[side] = torch.linalg.qr(image[:, order]).Q.contiguous()
            overlap = (state[side].T @ basis).square()
            square.copy_(square @ overlap.T if axis else overlap @ square)
    mean.copy_(_into_bases(state, unrotated))
