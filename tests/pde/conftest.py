import numpy as np
import pytest
import torch

from deepkac.core.noise import Noise


@pytest.fixture
def assert_calibrated():
    """Estimates from 64 seeds or more, whose error is nearly all sampling, must stray as far as they say.

    One run cannot tell a true interval from one half as wide. These would show errors twice their size.
    """

    def check(estimates, truth):
        means, stderrs, half_widths = np.array([(e.mean, e.stderr, e.half_width) for e in estimates]).T
        assert len(means) >= 64
        typical_error = np.sqrt(np.mean(((means - truth) / stderrs) ** 2))
        assert typical_error == pytest.approx(1, abs=4.5 / (2 * len(means)) ** 0.5)
        assert 1.95 < np.mean(half_widths / stderrs) < 2.5

    return check


@pytest.fixture
def assert_solves():
    """Put a benchmark's reference into its equation, by automatic differentiation, on its own paths."""

    def check(pde, points=12, tolerance=1e-6):
        noise, reference = Noise(0, dtype=torch.float64), pde.reference
        process = pde.process.started_at(pde.x0.double())
        t = pde.horizon * torch.linspace(0, 0.98, points, dtype=torch.float64)
        x = pde.x0.double().repeat(points, 1)
        for step in range(16):
            dw = (t[:, None] / 16).sqrt() * noise.normal(points, process.noise_dim)
            x = process.step(t * step / 16, x, t / 16, dw)
        t, x = t.requires_grad_(), x.requires_grad_()

        u = reference.u(t, x)
        rate, gradient = torch.autograd.grad(u.sum(), (t, x), create_graph=True)
        sigma = process.dispersion(t.detach(), x.detach())
        directions = torch.eye(process.noise_dim, dtype=torch.float64)[:, None].expand(-1, points, -1)
        curvature = sum(
            (torch.autograd.grad(gradient, x, column, retain_graph=True)[0] * column).sum(-1)
            for column in map(sigma.times, directions)
        )
        if pde.gradient_driver:
            f = pde.gradient_driver(t, x, u, gradient)
        else:
            f = pde.driver(t, x, u, sigma.transposed_times(gradient))
        terms = torch.stack([rate, curvature / 2, (process.mu(t, x) * gradient).sum(-1), f])
        assert terms.sum(0).abs().max() <= tolerance * terms.abs().max()

        t, x = t.detach(), x.detach()
        assert (reference.grad(t, x) - gradient).norm() <= tolerance * gradient.norm()
        g = pde.terminal(x[1:])
        for time, gap in ((pde.horizon, tolerance), (pde.horizon * (1 - 1e-10), 100 * tolerance)):
            assert (reference.u(time, x[1:]) - g).norm() <= gap * g.norm()

    return check
