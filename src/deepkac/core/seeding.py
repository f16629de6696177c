"""A generator for torch code that takes none, such as distributions and layer initialisers."""

from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

_FUNCTIONS = (
    *("rand", "randn", "randint", "randperm", "rand_like", "randn_like", "randint_like"),
    *("normal", "bernoulli", "binomial", "multinomial", "poisson", "_standard_gamma", "_sample_dirichlet"),
)
_METHODS = (
    *("uniform_", "normal_", "log_normal_", "exponential_", "cauchy_", "geometric_", "random_"),
    *("bernoulli", "bernoulli_", "multinomial"),
)
_DRAWS = {getattr(torch, name) for name in _FUNCTIONS} | {getattr(Tensor, name) for name in _METHODS}


class Seeded(TorchFunctionMode):
    """Gives this thread's draws the numbers that would follow `torch.manual_seed(seed)`.

    Each device has a private generator, made on first use. Other threads are not affected.
    """

    def __init__(self, seed: int) -> None:
        super().__init__()
        self._seed = seed
        self._generators: dict[torch.device, torch.Generator] = {}

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        # The initialisers of torch.nn.init come here with generator=None, and their own draws do not come.
        if (function in _DRAWS or "generator" in kwargs) and kwargs.get("generator") is None:
            kwargs = kwargs | {"generator": self._generator(_device_of(args, kwargs))}
        return function(*args, **kwargs)

    def _generator(self, device: torch.device) -> torch.Generator | None:
        if device.type != "meta" and device not in self._generators:
            self._generators[device] = torch.Generator(device).manual_seed(self._seed)
        return self._generators.get(device)


def _device_of(args: tuple[Any, ...], kwargs: dict[str, Any]) -> torch.device:
    if kwargs.get("device") is not None:
        return torch.empty(0, device=kwargs["device"]).device  # "cuda" and "cuda:0" are one stream
    devices = [value.device for value in (*args, *kwargs.values()) if isinstance(value, Tensor)]
    return devices[0] if devices else torch.empty(0).device
