"""Pricing equations. Throughout, τ = T − t."""

from torch import Tensor
from torch.special import ndtr

from deepkac.core.errors import InputError
from deepkac.core.estimate import Estimate
from deepkac.dynamics.processes import Brownian, GeometricBrownian
from deepkac.pde.catalogue.entries import Start, entry, smoothed, starting_point
from deepkac.pde.reference import Benchmark, Reference

# E min X_T by quadrature, carried through y′ = f(y), plus a Monte-Carlo integral of that guess's residual.
_DEFAULT_RISK_VALUES: dict[tuple[float, ...], Estimate] = {
    (100, 1.0, 100.0, 0.02, 0.2, 2 / 3, 0.02, 0.2, 0.02, 50.0, 70.0): Estimate.around(57.2922, 0.0003),
}


@entry
def default_risk(
    *,
    dim: int = 100,
    horizon: float = 1.0,
    x0: Start = 100.0,
    drift: float = 0.02,
    volatility: float = 0.2,
    recovery: float = 2 / 3,
    rate: float = 0.02,
    high_intensity: float = 0.2,
    low_intensity: float = 0.02,
    high_risk_value: float = 50.0,
    low_risk_value: float = 70.0,
    dtype: str = "float32",
) -> Benchmark:
    """The least of `dim` assets, from an issuer who defaults more readily when the claim is worth little.

    f = −((1 − recovery)·γ(y) + rate)·y, where γ goes linearly from `high_intensity` at `high_risk_value` to
    `low_intensity` at `low_risk_value` and is constant outside. A reference exists at the defaults only.
    """
    if high_risk_value >= low_risk_value:
        raise InputError(f"high_risk_value must be below low_risk_value ({low_risk_value:g}).")
    slope = (high_intensity - low_intensity) / (high_risk_value - low_risk_value)

    def driver(t: Tensor, x: Tensor, y: Tensor, z: Tensor) -> Tensor:
        intensity = high_intensity + slope * (y.clamp(high_risk_value, low_risk_value) - high_risk_value)
        return ((recovery - 1) * intensity - rate) * y

    start = starting_point(x0, dim, dtype)
    market = (dim, horizon, *start.unique().tolist(), drift, volatility, recovery, rate)
    value = _DEFAULT_RISK_VALUES.get(
        (*market, high_intensity, low_intensity, high_risk_value, low_risk_value)
    )
    return Benchmark(
        process=GeometricBrownian(drift=drift, volatility=volatility),
        driver=driver,
        terminal=lambda x: x.amin(-1),
        x0=start,
        horizon=horizon,
        reference=None if value is None else Reference(value=value),
    )


@entry
def barenblatt(
    *,
    dim: int = 100,
    horizon: float = 1.0,
    x0: Start = (1.0, 0.5),
    volatility: float = 0.4,
    rate: float = 0.05,
    dtype: str = "float32",
) -> Benchmark:
    """Black–Scholes–Barenblatt: f = −rate·(y − Σz/volatility), g = |x|², u = exp((rate + volatility²)τ)·g."""

    def terminal(x: Tensor) -> Tensor:
        return x.square().sum(-1)

    return Benchmark(
        process=GeometricBrownian(drift=0.0, volatility=volatility),
        driver=lambda t, x, y, z: rate * (z.sum(-1) / volatility - y),
        terminal=terminal,
        x0=starting_point(x0, dim, dtype),
        horizon=horizon,
        reference=Reference(u=lambda t, x: ((rate + volatility**2) * (horizon - t)).exp() * terminal(x)),
    )


@entry
def basket_call(
    *,
    dim: int = 100,
    horizon: float = 1.0,
    x0: Start = 100.0,
    drift: float = 0.1,
    volatility: float = 0.4,
    rate: float = 0.1,
    strike: float = 100.0,
    dtype: str = "float32",
) -> Benchmark:
    """A call on the geometric mean of independent assets, which is log-normal: f = −rate·y."""

    def log_moneyness(x: Tensor) -> Tensor:
        return (x / strike).log().mean(-1)

    def terminal(x: Tensor) -> Tensor:
        return strike * log_moneyness(x).expm1().relu()

    def u(remaining: Tensor, x: Tensor) -> Tensor:
        mean = log_moneyness(x) + (drift - volatility**2 / 2) * remaining
        spread = volatility * (remaining / dim).sqrt()
        payoff = (mean + spread.square() / 2).exp() * ndtr(mean / spread + spread) - ndtr(mean / spread)
        return strike * (-rate * remaining).exp() * payoff

    return Benchmark(
        process=GeometricBrownian(drift=drift, volatility=volatility),
        driver=lambda t, x, y, z: -rate * y,
        terminal=terminal,
        x0=starting_point(x0, dim, dtype),
        horizon=horizon,
        reference=Reference(u=smoothed(u, terminal, horizon)),
    )


@entry
def digital(
    *,
    dim: int = 10,
    horizon: float = 1.0,
    x0: Start = 0.0,
    volatility: float = 1.0,
    rate: float = 0.05,
    dtype: str = "float32",
) -> Benchmark:
    """Pays 1 where Σx > 0: f = −rate·y. The gradient of g is zero almost everywhere, and that of u is not."""

    def terminal(x: Tensor) -> Tensor:
        return (x.sum(-1) > 0).to(x.dtype)

    def u(remaining: Tensor, x: Tensor) -> Tensor:
        return (-rate * remaining).exp() * ndtr(x.sum(-1) / (volatility * (dim * remaining).sqrt()))

    return Benchmark(
        process=Brownian(drift=0.0, volatility=volatility),
        driver=lambda t, x, y, z: -rate * y,
        terminal=terminal,
        x0=starting_point(x0, dim, dtype),
        horizon=horizon,
        reference=Reference(u=smoothed(u, terminal, horizon)),
    )


@entry
def different_rates(
    *,
    dim: int = 100,
    horizon: float = 0.5,
    x0: Start = 100.0,
    drift: float = 0.06,
    volatility: float = 0.2,
    lending_rate: float = 0.04,
    borrowing_rate: float = 0.06,
    lower_strike: float = 120.0,
    upper_strike: float = 150.0,
    dtype: str = "float32",
) -> Benchmark:
    """One call less two on the best asset, hedged by one who borrows dearer than they lend. No reference."""

    def driver(t: Tensor, x: Tensor, y: Tensor, z: Tensor) -> Tensor:
        invested = z.sum(-1) / volatility
        funding = (borrowing_rate - lending_rate) * (invested - y).relu()
        return funding - lending_rate * y - (drift - lending_rate) * invested

    def terminal(x: Tensor) -> Tensor:
        best = x.amax(-1)
        return (best - lower_strike).relu() - 2 * (best - upper_strike).relu()

    return Benchmark(
        process=GeometricBrownian(drift=drift, volatility=volatility),
        driver=driver,
        terminal=terminal,
        x0=starting_point(x0, dim, dtype),
        horizon=horizon,
    )
