"""The fixed-point solver's own network: a few learned features of x, and a small trunk on top of them."""

import torch
from torch import Tensor, nn
from torch.nn.functional import silu

from deepkac.pde.networks.features import Edges, Extremes, Squares, Sums, TimeFeatures

_RIDGES, _BASKETS, _EDGES = 8, 4, 8
# Tensors, because torch would convert a number at every call, forwards and backwards.
with torch.inference_mode(False):
    _BOUND, _GAIN = torch.tensor([4.0, 0.1], dtype=torch.float32, device="cpu")


class StructuredNetwork(nn.Module):
    """Maps the clock (5, B), ξ (d, B) and the scaled g (1, B) to one number a point.

    The trunk gives a coefficient for each of its own inputs, so that "a function of time times g" or "times
    a quadratic" is exact. A `rough` g would put its kinks into u, so it is no input, and features that
    sharpen towards T take its place.
    """

    feature_shift: Tensor
    feature_gain: Tensor
    log_spread: Tensor

    def __init__(
        self,
        dim: int,
        *,
        rough: bool,
        logarithmic: bool,
        width: int,
        depth: int,
        events: list[list[float]] | None,
    ) -> None:
        super().__init__()
        self.rough, self.clock = rough, TimeFeatures(1e-3 if rough else 1e-2, events)
        self.ridges = nn.Parameter(torch.zeros(min(dim, _RIDGES), dim))
        # Under a geometric motion ξ is log x, and baskets are sums of x itself.
        self.baskets = nn.Parameter(torch.zeros(min(dim, _BASKETS), dim)) if logarithmic else None
        self.squares = Squares(dim, min(dim, 64 if dim <= 256 and not rough else 8))
        self.extremes = Extremes(dim) if rough and dim > 1 else None
        sums = min(12, (300 if rough else 80) // dim) if dim > 1 else 0  # each costs d sigmoids a point
        self.sums = Sums(dim, sums, 0.3 if rough else 0.0) if sums else None
        self.pools = [layer for layer in (self.squares, self.extremes, self.sums) if layer is not None]
        size = TimeFeatures.size + len(self.ridges) + sum(layer.size for layer in self.pools) + (not rough)
        size += 0 if self.baskets is None else len(self.baskets)
        self.register_buffer("feature_shift", torch.zeros(size, 1))
        self.register_buffer("feature_gain", torch.ones(size, 1))
        self.register_buffer("log_spread", torch.ones(dim, 1))
        self.edges = Edges(size - TimeFeatures.size, _EDGES) if rough else None
        size += self.edges.size if self.edges else 0
        self.first = nn.Parameter(torch.zeros(width, size))
        self.hidden = nn.ParameterList(
            torch.randn(width, width) * (0.5 / width) ** 0.5 for _ in range(depth - 1)
        )
        self.head = nn.Parameter(torch.zeros(size, width))

    def forward(self, time: Tensor, xi: Tensor, g: Tensor) -> Tensor:
        inputs = torch.addcmul(self.feature_shift, self.feature_gain, self._features(time, xi, g))
        if self.edges is not None:
            inputs = torch.cat([inputs, *self.edges(time, inputs)])
        # Bounded inputs keep the coefficients bounded, so that u follows a heavy-tailed feature linearly.
        state = silu(self.first @ (_BOUND * (inputs / _BOUND).tanh()))
        for weight in self.hidden.parameters():
            state = state + silu(weight @ state)
        return ((self.head @ state) * inputs).sum(0) * _GAIN

    def _features(self, time: Tensor, xi: Tensor, g: Tensor) -> Tensor:
        features = [time, self.ridges @ xi, *(layer(time, xi) for layer in self.pools)]
        if self.baskets is not None:
            features.append(self.baskets @ (xi * self.log_spread).exp())
        return torch.cat(features if self.rough else [*features, g])

    @torch.no_grad()
    def start_from(
        self, time: Tensor, xi: Tensor, g: Tensor, slopes: Tensor, centre: Tensor, spread: Tensor
    ) -> None:
        """Point the features along `slopes` (B, d), sampled gradients in ξ, and scale them on the sample.

        `centre` and `spread` (d,) give the coordinates at T in their own units. Only features that the sample
        vouches for start connected to the trunk, because noise on the others is slow to unlearn.
        """
        connected = self._aim(xi, slopes, centre, spread)
        features = self._features(time, xi, g)[TimeFeatures.size :]
        self.feature_gain[TimeFeatures.size :] = gain = 1 / features.std(1, keepdim=True).clamp(min=1e-3)
        self.feature_shift[TimeFeatures.size :] = -gain * features.mean(1, keepdim=True)
        if self.edges is not None:
            position = self.edges.position.normal_().mul_(connected)
            position[:, : TimeFeatures.size] = 0
            position /= position.norm(dim=-1, keepdim=True)
            position[:, 0] = torch.linspace(-1, 1, len(position))
            connected = torch.cat([connected, xi.new_full((self.edges.size,), 0.3)])
        self.first.normal_().mul_(1.5 * connected / connected.norm())

    def _aim(self, xi: Tensor, slopes: Tensor, centre: Tensor, spread: Tensor) -> Tensor:
        """Set the features' directions, and return how relevant each feature looks."""
        self.log_spread.copy_(spread[:, None])
        axes, shares = _principal_axes(slopes, max(len(self.ridges) + 1, len(self.squares.axes)))
        self.ridges.copy_(axes[: len(self.ridges)])
        self.squares.axes.copy_(axes[: len(self.squares.axes)])
        standing_out = _above_bulk(shares, len(self.ridges))
        diffuse = (1 - shares[: len(self.ridges)] @ standing_out.square()).clamp(min=0).sqrt()
        relevance = [
            xi.new_tensor([1, 0.7, 0.5, 0.5 if self.clock.events is None else 1.0, 0.2]),
            standing_out,
            diffuse * xi.new_tensor([1, 0, 0, 0]),
        ]
        if self.extremes is not None:
            self.extremes.affine.copy_(torch.stack([centre - centre.mean(), spread]) / spread.mean())
            relevance.append(diffuse.expand(2) * 0.7)
        if self.sums is not None:
            relevance.append(diffuse.expand(self.sums.size) * self.sums.size**-0.5)
        if self.baskets is not None:
            axes, shares = _principal_axes(slopes * (-xi.T * spread).exp(), len(self.baskets) + 1)
            self.baskets.copy_(axes[: len(self.baskets)])
            relevance.append(_above_bulk(shares, len(self.baskets)))
        return torch.cat([*relevance, xi.new_ones(int(not self.rough))]) + 1e-3


def _principal_axes(samples: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """Up to `count` orthonormal rows that hold most of the samples' mean square, and their shares of it."""
    samples = samples + 1e-4 * (samples.abs().mean() + 1e-10) * torch.randn_like(samples)
    samples = samples / samples.norm()
    if samples.shape[1] <= 256:
        shares, axes = torch.linalg.eigh((samples.T @ samples).double())
        return axes.T.flip(0)[:count].to(samples), shares.flip(0)[:count].to(samples)
    _, singular, axes = torch.svd_lowrank(samples, 2 * count)
    return axes.T[:count], singular[:count].square()


def _above_bulk(shares: Tensor, count: int) -> Tensor:
    """How far each of the first `count` axes stands out from the rest, from 0 to 1."""
    bulk = shares[count] if len(shares) > count else 0.0
    return ((shares[:count] - 1.5 * bulk).clamp(min=0) / shares[0]).sqrt()
