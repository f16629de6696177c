"""The solvers by name, and what each one's options may be.

Nothing here needs torch, so the command line refuses a bad value before it spends seconds importing that.
"""

from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from deepkac.core.checks import finite_number, positive_number, whole_number
from deepkac.core.errors import InputError, choose
from deepkac.pde.networks.settings import DESIGNS, VALUE_ONLY, VARIANTS, Network, NetworkChoice
from deepkac.pde.optim.settings import Optimizer, OptimizerChoice

type Validator = Callable[[str, Any], Any]  # from an option's name and its value to the value that is used


class Listing(NamedTuple):
    module: str
    class_name: str
    networks: Collection[str]  # the first is the default
    rules: Mapping[str, Validator]


def _count(least: int = 1, most: float = 1e7) -> Validator:
    return partial(whole_number, least=least, most=most)


def _flag(name: str, value: Any) -> bool:
    if not isinstance(value, bool):
        raise InputError(f"{name} must be true or false; got {value!r}.")
    return value


def _range(name: str, value: Any) -> list[float]:
    ends = value.tolist() if hasattr(value, "tolist") else value
    if not isinstance(ends, list | tuple) or len(ends) != 2:
        raise InputError(f"{name} must be a range, [low, high]; got {value!r}.")
    return [finite_number(name, end) for end in ends]


def _of_gamma_law(name: str, value: Any, *, least: float, most: float) -> float:
    if not least <= positive_number(name, value) <= most:
        raise InputError(
            f"Keep {name} from {least:g} to {most:g}; got {value}. "
            "Beyond that some times are drawn so rarely that the labels are mostly noise."
        )
    return float(value)


SOLVERS = {
    "fixed_point": Listing(
        "fixed_point",
        "FixedPoint",
        ["structured"],
        {"steps": _count(), "paths": _count(), "nodes": _count(2), "fits": _count(), "batch": _count()},
    ),
    "fixed_point_random_time": Listing(
        "random_time",
        "RandomTimeFixedPoint",
        [*VARIANTS, VALUE_ONLY],
        dict.fromkeys(["rounds", "points", "n_inner", "final_samples"], _count())
        | {
            "shape": partial(_of_gamma_law, least=0.1, most=1),
            "rate": partial(_of_gamma_law, least=0, most=5),
        },
    ),
    "deep_bsde": Listing(
        "deep_bsde",
        "DeepBSDE",
        DESIGNS,
        {
            "steps": _count(),
            "batch": _count(2),
            "dates": _count(2, 10_000),
            "initial_value": _range,
            "original": _flag,
        },
    ),
    "backward": Listing(
        "backward",
        "Backward",
        VARIANTS,
        {"steps_per_date": _count(), "batch": _count(), "dates": _count(1, 10_000)},
    ),
    "multilevel_picard": Listing(
        "multilevel_picard",
        "MultilevelPicard",
        [],
        {"levels": _count(3, 20), "samples": _count(2), "replicates": _count(8, 1e6)},
    ),
}


def checked_options(solver: str, **options: Any) -> dict[str, Any]:
    """Those that are not None."""
    rules = SOLVERS[solver].rules
    return {
        name: choose(f"{solver} option", name, rules)(name, value)
        for name, value in options.items()
        if value is not None
    }


def checked_network(solver: str, choice: NetworkChoice, optimizer: OptimizerChoice = None) -> Network:
    """`choice` with its name filled in, if the solver trains anything."""
    names, network = SOLVERS[solver].networks, Network.of(choice)
    if not names:
        if network != Network() or optimizer not in (None, Optimizer()):
            raise InputError(f"The {solver} solver trains nothing. Leave out `network` and `optimizer`.")
        return network
    name = next(iter(names)) if network.name is None else network.name
    if not isinstance(name, str) or name not in names:
        raise InputError(f"The {solver} solver has no network {name!r}. Choose one of: {', '.join(names)}.")
    if name == "structured" and network.activation not in (None, "silu"):
        raise InputError("The structured network is differentiated twice, so its activation must be silu.")
    if network.factory is not None and name.startswith("lstm"):
        raise InputError(
            f"The network {name} is recurrent, so it takes no factory. Choose a merged or per-step one."
        )
    return replace(network, name=name)
