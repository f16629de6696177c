"""The few blocks from which the published networks are composed."""

from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional


class FeedForward(nn.Module):
    """(..., inputs) → (..., outputs), starting from a zero output.

    With `shortcut` every layer sees the inputs again; with `residual` hidden layers add to their input.
    """

    def __init__(
        self,
        inputs: int,
        outputs: int,
        *,
        width: int,
        depth: int,
        activation: str,
        shortcut: bool = False,
        residual: bool = False,
    ) -> None:
        super().__init__()
        self.activation, self.shortcut, self.residual = getattr(functional, activation), shortcut, residual
        fed = width + inputs * shortcut
        self.hidden = nn.ModuleList(nn.Linear(fed if layer else inputs, width) for layer in range(depth))
        self.head = _zeroed(nn.Linear(fed if depth else inputs, outputs))

    def forward(self, inputs: Tensor) -> Tensor:
        state = inputs
        for index, layer in enumerate(self.hidden):
            update = self.activation(layer(state))
            state = state + update if self.residual and index else update
            if self.shortcut:
                state = torch.cat([state, inputs], -1)
        return self.head(state)


class StackedFeedForward(nn.Module):
    """`count` separate feed-forward networks, all run by one batched product a layer.

    With `normalised`, the inputs and every layer's outputs are batch-normalised. The first output is zero,
    except that a normalised one may be `random_start`, as in the original Deep BSDE.
    """

    def __init__(
        self,
        count: int,
        inputs: int,
        outputs: int,
        *,
        width: int,
        depth: int,
        activation: str,
        normalised: bool,
        random_start: bool,
    ) -> None:
        super().__init__()
        sizes, self.activation = [inputs, *[width] * depth, outputs], getattr(functional, activation)
        self.weights = nn.ParameterList(
            torch.empty(count, after, before).uniform_(-1, 1) * (6 / (before + after)) ** 0.5
            for before, after in pairwise(sizes)
        )
        self.norms = nn.ModuleList(_StackedNorm(count, size) for size in sizes if normalised)
        self.biases = nn.ParameterList(torch.zeros(count, size, 1) for size in sizes[1:] if not normalised)
        if not normalised:
            nn.init.zeros_(self.weights[-1])
        elif not random_start:
            for parameter in self.norms[-1].parameters():
                nn.init.zeros_(parameter)

    def forward(self, inputs: Tensor, networks: slice, learning: bool) -> Tensor:
        """(n, B, inputs) → (n, B, outputs), through n networks. Only `learning` uses batch statistics."""
        state = inputs.mT
        if self.norms:
            state = self.norms[0](state, networks, learning)
        for index, weight in enumerate(self.weights):
            state = _part(weight, networks) @ (self.activation(state) if index else state)
            if self.norms:
                state = self.norms[index + 1](state, networks, learning)
            else:
                state = state + _part(self.biases[index], networks)
        return state.mT


class _StackedNorm(nn.Module):
    mean: Tensor
    variance: Tensor

    def __init__(self, count: int, size: int) -> None:
        super().__init__()
        self.gain = nn.Parameter(torch.empty(count, size).uniform_(0.1, 0.5))
        self.shift = nn.Parameter(0.1 * torch.randn(count, size))
        self.register_buffer("mean", torch.zeros(count, size))
        self.register_buffer("variance", torch.ones(count, size))

    def forward(self, state: Tensor, networks: slice, learning: bool) -> Tensor:
        """`state` is (n, size, B), so that each unit of each network is one channel."""
        mean, variance, gain, shift = (
            _part(values, networks).view(-1) for values in (self.mean, self.variance, self.gain, self.shift)
        )
        channels = state.reshape(1, -1, state.shape[-1])
        normalised = functional.batch_norm(channels, mean, variance, gain, shift, learning, 0.03, 1e-6)
        return normalised.view(state.shape)


class Recurrent(nn.Module):
    """`depth` LSTM layers and then `head`. With `residual`, layers after the first add to their input."""

    def __init__(self, inputs: int, head: nn.Module, *, width: int, depth: int, residual: bool) -> None:
        super().__init__()
        self.layers = nn.ModuleList(nn.LSTM(width if layer else inputs, width) for layer in range(depth))
        self.head, self.width, self.residual = head, width, residual

    def forward(self, inputs: Tensor, memory: Any) -> tuple[Tensor, Any]:
        """(n, B, inputs) → (n, B, outputs), carrying on from `memory`, which is None at first."""
        blank = inputs.new_zeros(inputs.shape[1], self.width)
        state, remembered = inputs, []
        for index, layer in enumerate(self.layers):
            hidden, cell = (blank, blank) if memory is None else memory[index]
            if len(inputs) == 1:  # the sequence kernel's set-up would cost more than the step
                hidden, cell = torch.lstm_cell(state[0], (hidden, cell), *layer.parameters())
                update = hidden[None]
            else:
                update, ((hidden,), (cell,)) = layer(state, (hidden[None], cell[None]))
            state = state + update if self.residual and index else update
            remembered.append((hidden, cell))
        return self.head(state), remembered


def _part(stack: Tensor, networks: slice) -> Tensor:
    """Slicing copies the gradient even when it takes everything."""
    return stack if networks.indices(len(stack)) == (0, len(stack), 1) else stack[networks]


def _zeroed(layer: nn.Linear) -> nn.Linear:
    nn.init.zeros_(layer.weight)
    nn.init.zeros_(layer.bias)
    return layer
