"""Benchmark equations with their references. Each function returns a `Benchmark`.

All take `dim`, `horizon`, `dtype` and `x0`, which is a number or a pattern of numbers repeated to fill `dim`.
"""

from deepkac.pde.catalogue.control import hjb, mixture, non_lipschitz, riccati
from deepkac.pde.catalogue.entries import EQUATIONS, rebuild
from deepkac.pde.catalogue.finance import barenblatt, basket_call, default_risk, different_rates, digital
from deepkac.pde.catalogue.oscillating import cir, oscillating_inverse, oscillating_square
from deepkac.pde.catalogue.reaction import allen_cahn

__all__ = [
    "EQUATIONS",
    "allen_cahn",
    "barenblatt",
    "basket_call",
    "cir",
    "default_risk",
    "different_rates",
    "digital",
    "hjb",
    "mixture",
    "non_lipschitz",
    "oscillating_inverse",
    "oscillating_square",
    "rebuild",
    "riccati",
]
