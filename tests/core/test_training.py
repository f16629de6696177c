import os
import signal
import time

import pytest
import pytorch_lightning as pl
import torch

from deepkac.core.training.checkpoints import Checkpoints
from deepkac.core.training.signals import Interrupted, StopRequest
from deepkac.core.training.stepped import Runtime, SteppedModule, train


class Walk(SteppedModule):
    """Has every kind of state that the contract allows: a parameter, a buffer, Adam and a schedule."""

    steps, steps_per_batch = 20, 3

    def __init__(self, last_step=None):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.ones(3))
        self.register_buffer("total", torch.zeros(3))
        self.last_step, self.taken = last_step, []

    def configure_optimizers(self):
        optimizer = torch.optim.Adam(self.parameters(), lr=0.1)
        return [optimizer], [torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.9)]

    def advance(self, step, noise):
        optimizer = self.trainer.optimizers[0]
        optimizer.zero_grad()
        loss = (self.weight - noise.normal(3)).square().sum()
        loss.backward()
        optimizer.step()
        self.lr_schedulers().step()
        self.total += self.weight.detach()
        self.taken.append(step)
        return {"loss": loss.detach()}

    def is_finished(self):
        return self.taken[-1] == self.last_step


class After(pl.Callback):
    def __init__(self, batches, action):
        self.batches, self.action = batches, action

    def on_train_batch_end(self, *_):
        self.batches -= 1
        if self.batches == 0:
            self.action()


def send(signum):
    return lambda: os.kill(os.getpid(), signum)


def two_calls(runtime):
    """The first call stops early, and the second starts from its result."""
    first, second = Walk(last_step=8), Walk()
    train(first, runtime)
    second.weight.data.copy_(first.total)
    train(second, runtime)
    return first, second


@pytest.mark.parametrize(
    ("batches", "first_steps", "second_steps"), [(2, 3, 20), (3, 0, 20), (5, 0, 14), (10, 0, 0)]
)
def test_a_resume_takes_only_the_missing_steps_and_gives_the_same_bits(
    tmp_path, batches, first_steps, second_steps
):
    _, expected = two_calls(Runtime())
    with pytest.raises(KeyboardInterrupt):
        two_calls(Runtime(callbacks=[After(batches, send(signal.SIGINT))], checkpoints=Checkpoints(tmp_path)))
    first, second = two_calls(Runtime(checkpoints=Checkpoints(tmp_path)))
    assert (len(first.taken), len(second.taken)) == (first_steps, second_steps)
    assert torch.equal(second.weight, expected.weight)
    assert torch.equal(second.total, expected.total)
    assert len(list(tmp_path.iterdir())) == 2


def test_a_crash_leaves_the_last_timed_checkpoint_and_its_seconds(tmp_path):
    callbacks = [After(1, lambda: time.sleep(0.2)), After(4, lambda: 1 / 0)]
    with pytest.raises(ZeroDivisionError):
        train(Walk(), Runtime(callbacks=callbacks, checkpoints=Checkpoints(tmp_path, seconds=0)))
    module, runtime = Walk(), Runtime(checkpoints=Checkpoints(tmp_path))
    start, wall = runtime.clock.now(), time.perf_counter()
    train(module, runtime)
    assert module.taken[0] == 9
    assert runtime.clock.now() - start >= 0.2
    assert runtime.clock.now() - start > time.perf_counter() - wall - 0.1


def test_sigterm_reaches_the_programs_handler_and_never_returns_a_half_trained_module(tmp_path):
    module, handler = Walk(), StopRequest()
    with handler.listening():
        with pytest.raises(Interrupted, match="SIGTERM"):
            train(
                module, Runtime(callbacks=[After(2, send(signal.SIGTERM))], checkpoints=Checkpoints(tmp_path))
            )
        assert signal.getsignal(signal.SIGTERM) is handler
    assert handler.signum == signal.SIGTERM
    assert len(module.taken) == 6


def test_the_clock_stands_still_while_paused():
    clock = Runtime().clock
    with clock.paused():
        start = clock.now()
        with clock.paused():
            time.sleep(0.3)
        assert clock.now() == start
    assert 0 <= clock.now() - start < 0.25


def test_without_checkpoints_ctrl_c_is_the_programs_own():
    module, handler = Walk(), signal.getsignal(signal.SIGINT)
    with pytest.raises(KeyboardInterrupt):
        train(module, Runtime(callbacks=[After(2, send(signal.SIGINT))]))
    assert len(module.taken) == 6
    assert signal.getsignal(signal.SIGINT) is handler


@pytest.mark.parametrize(("device", "waits"), [("cpu", []), ("cuda:1", ["cuda:1"]), ("mps", ["mps"])])
def test_the_clock_waits_for_the_jobs_device_alone(monkeypatch, device, waits):
    waited = []
    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: True)
    for module in (torch.cuda, torch.accelerator):
        monkeypatch.setattr(module, "synchronize", lambda device=None: waited.append(str(device)))
    Runtime(device=device).clock.now()
    assert waited == waits
