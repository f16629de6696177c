"""A physics-informed neural network, written with deepkac's public names alone."""

from functools import partial

import torch
from torch import nn

import deepkac as dk


def tanh_network(inputs, outputs, width=32):
    layers = [nn.Linear(inputs, width), nn.Tanh(), nn.Linear(width, width), nn.Tanh()]
    return nn.Sequential(*layers, nn.Linear(width, outputs))


ADAMW = dk.Optimizer(factory=partial(torch.optim.AdamW, lr=1e-2), schedule="decay")


class PINN(dk.DeepSolver):
    """Minimises the PDE's mean square residual at points of the paths, for u = g + (1 − t/T)·network."""

    handles = ("terminal", "driver", "region")

    def __init__(self, steps=1000, batch=256, network=tanh_network, optimizer=ADAMW):
        super().__init__(network=network, optimizer=optimizer)
        self.steps, self.batch = steps, batch

    def prepare(self, job):
        self.net = self.network(1 + job.equation.dim, 1)
        self.spread, self.scale = job.pilot.x[-1].std(0), job.pilot.u_scale

    def u(self, t, x):
        remaining = 1 - t / self.equation.horizon
        inputs = torch.cat([remaining[:, None], (x - self.equation.x0) / self.spread], -1)
        return self.equation.g(x) + self.scale * remaining * self.net(inputs)[:, 0]

    def loss(self, noise):
        equation = self.equation
        t, x = (part.requires_grad_() for part in self.job.points(self.batch, noise))
        u, sigma = self.u(t, x), equation.process.dispersion(t, x)
        rate, gradient = torch.autograd.grad(u.sum(), (t, x), create_graph=True)
        f = equation.f(t, x, u, sigma.transposed_times(gradient))
        first_order = rate + (equation.process.mu(t, x) * gradient).sum(-1) + f

        def residual():  # with a random estimate of the trace, so two of them make an unbiased square
            push = sigma.times(noise.normal(self.batch, equation.noise_dim).sign())
            (bend,) = torch.autograd.grad(gradient, x, push, create_graph=True)
            return first_order + (push * bend).sum(-1) / 2

        return (residual() * residual()).mean() * (equation.horizon / self.scale) ** 2
