"""Measuring vectors and covariances against the covariance of a step, diagonal or dense."""

import torch
from torch import Tensor


class Diagonal:
    """Covariances are (..., q). Where `usable` is false, every whitened result is zero."""

    def __init__(self, covariance: Tensor, usable: Tensor | None) -> None:
        self._covariance, self._usable = _masked(covariance, usable, 1.0), usable
        self._scale = _masked(self._covariance.rsqrt(), usable, 0.0)
        self._precision = self._scale.square()

    @staticmethod
    def outer(a: Tensor, b: Tensor) -> Tensor:
        return a * b

    @staticmethod
    def embed(diagonal: Tensor) -> Tensor:
        return diagonal

    @staticmethod
    def diagonal(covariance: Tensor) -> Tensor:
        return covariance

    def vector(self, value: Tensor, factor: Tensor | None = None) -> Tensor:
        return value * (self._scale if factor is None else self._scale * factor)

    def matrix(self, value: Tensor) -> Tensor:
        return value * self._precision

    def log_scales(self) -> Tensor:
        """Logarithms (..., q) that add up to the log-determinant, and are not finite where it is not."""
        return self._covariance.log()


class Dense(Diagonal):
    """Covariances are (..., q, q), flattened to (..., q²)."""

    def __init__(self, covariance: Tensor, usable: Tensor | None) -> None:
        self._size = size = round(covariance.shape[-1] ** 0.5)
        self._usable = usable
        identity = torch.eye(size, dtype=covariance.dtype, device=covariance.device)
        if covariance.shape[:-1].numel() > 1:
            covariance = _masked(covariance, usable, identity.flatten())
        factor, failed = torch.linalg.cholesky_ex(covariance.unflatten(-1, (size, size)))
        pivots = factor.diagonal(dim1=-2, dim2=-1).square()
        singular = (failed[..., None] > 0) | (pivots < 1e-13 * self.diagonal(covariance))
        self._pivots = pivots.masked_fill(singular, 0.0)
        self._inverse = torch.linalg.solve_triangular(factor, identity, upper=False)

    @staticmethod
    def outer(a: Tensor, b: Tensor) -> Tensor:
        return (a[..., :, None] * b[..., None, :]).flatten(-2)

    @staticmethod
    def embed(diagonal: Tensor) -> Tensor:
        return torch.diag_embed(diagonal).flatten(-2)

    @staticmethod
    def diagonal(covariance: Tensor) -> Tensor:
        return covariance[..., :: round(covariance.shape[-1] ** 0.5) + 1]

    def vector(self, value: Tensor, factor: Tensor | None = None) -> Tensor:
        value = value if factor is None else value * factor
        return _masked(torch.einsum("...ij,...j->...i", self._inverse, value), self._usable, 0.0)

    def matrix(self, value: Tensor) -> Tensor:
        whitened = self._inverse @ value.unflatten(-1, (self._size, self._size)) @ self._inverse.mT
        return _masked(whitened.flatten(-2), self._usable, 0.0)

    def log_scales(self) -> Tensor:
        return _masked(self._pivots, self._usable, 1.0).log()


def _masked(value: Tensor, usable: Tensor | None, otherwise: Tensor | float) -> Tensor:
    return value if usable is None else value.where(usable, otherwise)
