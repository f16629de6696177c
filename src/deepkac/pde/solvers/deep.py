"""What every solver that trains a network shares: the optimizer's step, its schedule, and checkpoints."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, ClassVar

from torch import Tensor

from deepkac.core.checks import whole_number
from deepkac.core.errors import InputError
from deepkac.core.noise import Noise
from deepkac.core.outside import evaluating, name_of, plain_keywords
from deepkac.core.ranks import average_gradients
from deepkac.core.storage.fingerprint import Fingerprint, Parts, described
from deepkac.core.training.stepped import SteppedModule, train
from deepkac.pde.fingerprint import draw_probes, fits, region_of, values_at
from deepkac.pde.given import GivenFunction, check_function
from deepkac.pde.networks.settings import Network, NetworkChoice
from deepkac.pde.optim.schedule import Schedule
from deepkac.pde.optim.settings import Optimizer, OptimizerChoice
from deepkac.pde.optim.spikes import SpikeGuard
from deepkac.pde.solvers.base import Solver, own_attributes
from deepkac.pde.solvers.job import Job

_USUAL = Optimizer(name="adam", learning_rate=3e-3, schedule="decay")


class DeepSolver(Solver, SteppedModule):
    """The base of a solver that minimises a loss. A subclass writes `prepare`, `u` and `loss`.

    It is a LightningModule, which gets callbacks, loggers, several devices and resuming. Whatever carries
    over from one step to the next must be a parameter or a buffer, so that checkpoints hold it.

    Args:
        network: A factory, or a `Network` of sizes. By default, three residual layers with SiLU.
        optimizer: A factory, a name or an `Optimizer`. By default, Adam at a rate that decays from 3e-3.

    Attributes:
        network: Builds a module as `self.network(inputs, outputs)`, and checks it.
        steps: The number of training steps. Set it in the constructor or in `prepare`.
    """

    steps_per_batch = 20
    _usual_optimizer: ClassVar[Optimizer] = _USUAL
    _needed: ClassVar[dict[str, str]] = {"u(t, x) -> (B,)": "u learned", "loss(noise) -> ()": "loss advance"}

    def __init__(self, *, network: NetworkChoice = None, optimizer: OptimizerChoice = None) -> None:
        super().__init__()
        self.network = Network.of(network)
        self.schedule = Schedule(self._usual_optimizer.instead(optimizer))
        self.guard: SpikeGuard | None = None  # for losses that are differentiated through f

    def loss(self, noise: Noise) -> Tensor:
        """The loss of one step, a scalar with a graph to the parameters. Draw from `noise`."""
        raise NotImplementedError

    def advance(self, step: int, noise: Noise) -> Mapping[str, Tensor]:
        """Take one step, and return scalars for the loggers. By default it descends on `loss`."""
        return {"loss": self.descend(lambda: self._checked_loss(step), step, self.steps)}

    def descend(self, loss: Callable[[], Tensor], done: int, total: int, *, watched: bool = True) -> Tensor:
        """Take the optimizer's step number `done` of `total` on `loss()`, and return that loss, detached.

        The gradients of all ranks are averaged. The schedule judges progress by a loss that is `watched`.
        """

        def evaluate() -> Tensor:
            self.schedule.optimizer.zero_grad()
            (value := loss()).backward(inputs=self._weights)
            average_gradients(self._weights)
            if self.guard is not None:
                self.guard(self._weights)
            return value.detach()

        value = self.schedule.step(evaluate, done, total)
        if watched:
            self.schedule.watch(value)
        return value

    def fit(self, job: Job) -> None:
        """Take the steps that remain, with Lightning."""
        train(self, job.runtime)
        self.trainer = None  # type: ignore[assignment]

    def is_finished(self) -> bool:
        self.schedule.review()
        return False

    def configure_optimizers(self) -> Any:
        self._weights = [weight for weight in self._trained() if weight.requires_grad]
        if not self._weights:
            raise InputError(f"{type(self).__name__} has nothing to train. Build its modules in `prepare`.")
        configured = self.schedule.configure(self._weights)
        for logger in self.loggers:
            logger.log_hyperparams(self._made_with())
        return configured

    def fingerprint(self, probes: list[Tensor]) -> Fingerprint:
        job, equation = self.job, self.equation
        if not probes or not fits(equation, probes):
            probes = draw_probes(equation, job.pilot.process_steps, float(job.pilot.g[-1].mean()))
        parts: Parts = {
            "dimension": f"{equation.dim}, {equation.noise_dim}",
            "precision": str(equation.dtype),
            **values_at(equation, probes),
            **region_of(equation),
            "solver": type(self).__name__,
            "seed": str(job.seed),
            "effort": job.effort,
        }
        return Fingerprint(parts | self._asked_for, probes)

    def _get_ready(self, job: Job) -> None:
        asked_for: Parts = {}  # what the constructor stored; what follows from that is left to `start`
        for path, module in self.named_modules(prefix="setting"):
            asked_for |= described(path, own_attributes(module))
        self._asked_for = frozendict(asked_for | {"choice of settings": " ".join(sorted(asked_for))})
        self.seed, self.noise_dtype = job.seed, job.equation.dtype
        super()._get_ready(job)

    def _work(self, job: Job) -> None:
        self.steps = whole_number(f"{type(self).__name__}.steps", getattr(self, "steps", None))
        if isinstance(answer := self.learned(), GivenFunction):
            with evaluating(answer):
                check_function(self._name_of_u, answer, job.pilot)
        self.fit(job)

    def _trained(self) -> Iterator[Tensor]:
        return self.parameters()

    def _checked_loss(self, step: int) -> Tensor:
        noise = self.noise_at(step)  # afresh, because an optimizer may ask for the same loss again
        with noise.as_default():
            loss = self.loss(noise)
        if not isinstance(loss, Tensor):
            fault = f"a {type(loss).__name__}"
        elif loss.ndim:
            fault = f"shape {tuple(loss.shape)}. End it with .mean()"
        elif not loss.requires_grad:
            fault = "one without. Do not detach it, and pass create_graph=True to torch.autograd.grad"
        else:
            return loss
        raise InputError(
            f"{type(self).__name__}.loss must return a scalar tensor with a graph to the parameters; "
            f"got {fault}."
        )

    def _made_with(self) -> dict[str, dict[str, Any]]:
        network = self.network.settings if isinstance(self.network, Network) else {}
        if factory := network.pop("factory", None):
            network |= {"factory": name_of(factory)} | plain_keywords(factory)
        return {"solver": self._settled(), "network": network, "optimizer": self.schedule.described()}

    def _settled(self) -> dict[str, Any]:
        """The solver's own options, as `prepare` left them."""
        return plain_keywords(self._maker) | {"steps": self.steps}
