"""The dispersion matrix σ(t, x) of a batch of states, kept in its cheapest form."""

from dataclasses import dataclass

import torch
from torch import Tensor

_FAINT = 0.5


@dataclass(frozen=True)
class Dispersion:
    """σ = diag(scale)·matrix. `scale` is (B, d) or (d,); `matrix` is (B, d, m), (d, m) or absent."""

    scale: Tensor
    matrix: Tensor | None = None
    inverse: Tensor | None = None  # of the matrix, where it is known beforehand

    @classmethod
    def of(cls, sigma: Tensor) -> Dispersion:
        """From a diagonal (B, d), or from matrices (B, d, m)."""
        if sigma.ndim == 2:
            return cls(sigma)
        # An expanded constant is one matrix product rather than B of them.
        return cls(sigma.new_ones(sigma.shape[1]), sigma[0] if sigma.stride(0) == 0 else sigma)

    def times(self, w: Tensor) -> Tensor:
        """σw: (B, m) → (B, d)."""
        return self.scale * (w if self.matrix is None else _product(self.matrix, w))

    def transposed_times(self, gradient: Tensor) -> Tensor:
        """σᵀ∇u, that is z: (B, d) → (B, m)."""
        scaled = self.scale * gradient
        return scaled if self.matrix is None else _product(self.matrix.mT, scaled)

    def gradient_from(self, z: Tensor) -> Tensor:
        """σ⁻ᵀz: (B, m) → (B, d). Directions without noise get zero."""
        if self.matrix is not None:
            z = _shortest_solution(self.matrix, z) if self.inverse is None else _product(self.inverse.mT, z)
        silent = self.scale == 0
        return z * (~silent / self.scale.masked_fill(silent, 1.0))

    def sizes(self) -> Tensor:
        """Each coordinate's volatility, the length of its row of σ."""
        return self.scale.abs() if self.matrix is None else self.scale.abs() * self.matrix.norm(dim=-1)

    def audibility(self) -> Tensor:
        """A factor for each coordinate of `gradient_from`: 1, unless its noise is far below the batch's.

        There a noisy z says next to nothing about ∇u, and dividing by σ would magnify it without bound.
        """
        size = self.sizes()
        usual = _FAINT * torch.atleast_2d(size).mean(0)
        return (size / usual.clamp(min=torch.finfo(size.dtype).tiny)).clamp(max=1).square()


def _shortest_solution(matrix: Tensor, z: Tensor) -> Tensor:
    """The shortest p with matrixᵀp = z. A pseudo-inverse for each point would cost tens of times as much."""
    if matrix.ndim == 2:
        return z @ torch.linalg.pinv(matrix)
    wide = matrix.double()
    gram, cutoff = wide.mT @ wide, (4 * torch.finfo(matrix.dtype).eps) ** 2 + 1e-15
    ridge = cutoff * wide.square().sum((1, 2), keepdim=True) + 1e-150
    gram = gram + ridge * torch.eye(z.shape[-1], dtype=gram.dtype, device=gram.device)
    return _product(wide, torch.linalg.solve_ex(gram, z.double()).result).to(z)


def _product(matrix: Tensor, vectors: Tensor) -> Tensor:
    return vectors @ matrix.mT if matrix.ndim == 2 else (matrix * vectors.unsqueeze(-2)).sum(-1)
