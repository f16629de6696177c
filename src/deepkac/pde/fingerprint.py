"""An equation's values at a few points, by which saved solutions and checkpoints know it again."""

from torch import Tensor

from deepkac.core.fingerprint import Parts, described
from deepkac.pde.equation import Equation
from deepkac.pde.paths import advance
from deepkac.pde.problem import Box


def draw_probes(equation: Equation, process_steps: int, value: float) -> list[Tensor]:
    """Points (t, x, y, z) at which two equations are compared, with y around `value`."""
    noise, count = equation.noise(0, "fingerprint"), max(16, min(256, 4096 // equation.dim))
    t = equation.horizon * noise.uniform(count).sqrt()
    x = advance(equation, equation.starts(count, noise), 0 * t, t, process_steps, noise)
    size = float(equation.g(x).std()) or abs(value) or 1.0
    y = value + size * noise.normal(count)
    z = noise.normal(count, equation.noise_dim) * size / (equation.horizon * equation.noise_dim) ** 0.5
    return [part.detach().cpu() for part in (t, x, y, z)]


def fits(equation: Equation, probes: list[Tensor]) -> bool:
    return (probes[1].shape[1], probes[3].shape[1]) == (equation.dim, equation.noise_dim)


def values_at(equation: Equation, probes: list[Tensor]) -> Parts:
    t, x, y, z = (part.to(equation.x0) for part in probes)
    process = equation.process
    parts = {
        "drift": process.mu(t, x),
        "diffusion": process.sigma(t, x).times(z),
        "terminal function": equation.g(x),
        "driver": equation.f(t, x, y, z),
        "x0": equation.x0,
        "horizon": x.new_tensor(equation.horizon),
        "kind of process": x.new_tensor(process.multiplicative),
    }
    return {name: part.detach().cpu().clone() for name, part in parts.items()}


def region_of(equation: Equation) -> Parts:
    if isinstance(equation.region, Box):
        return {"region": "Box"} | described("region", {"low": equation.low, "high": equation.high})
    return described("region", equation.region)
