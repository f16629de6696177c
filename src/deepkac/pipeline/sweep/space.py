"""What a sweep will run, and the check of all its jobs before the first one starts."""

import itertools
import math
from collections.abc import Callable, Iterator
from typing import Any, cast

from hydra.core.global_hydra import GlobalHydra
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from omegaconf import DictConfig, OmegaConf

from deepkac.core.errors import InputError
from deepkac.pipeline.config import flattened, plain, resolved, set_password_aside
from deepkac.pipeline.folder import FINISHED, RunFolder
from deepkac.pipeline.tasks.checks import check_values
from deepkac.pipeline.terminal import foreseen
lazy from deepkac.pipeline.run.execution import prepare
lazy from deepkac.pipeline.run.imports import load_libraries

MOST_JOBS = 10_000
_FREE_TO_CHANGE = ("tracking", "trainer", "progress", "logger", "objective", "choices")


class SweepSpace:
    """The values that a sweep gives to each key. `config` is Hydra's, for the sweep as a whole."""

    def __init__(self, config: Any) -> None:
        self.config, self.loader = config, GlobalHydra.instance().config_loader()
        sweeper = config.hydra.sweeper
        words = [f"{key}={value}" for key, value in (OmegaConf.select(sweeper, "params") or {}).items()]
        self.values: dict[str, list[str]] = {}
        self.swept: list[str] = []
        words += cast(list[str], OmegaConf.to_container(config.hydra.overrides.task))  # ${...} stays as typed
        for override in OverridesParser.create(self.loader).parse_overrides(words):
            key = override.get_key_element()
            if override.is_interval_sweep():
                self.values[key] = [str(override.value().start)]  # type: ignore[union-attr]
            elif override.is_sweep_override():
                self.values[key] = list(itertools.islice(override.sweep_string_iterator(), MOST_JOBS + 1))
            else:
                self.values[key] = [override.get_value_element_as_str()]
            self.swept = [other for other in self.swept if other != key]
            if override.is_sweep_override():
                self.swept.append(key)
        # Other sweepers choose their jobs as they go.
        self.jobs = math.prod(map(len, self.values.values())) if "BasicSweeper" in sweeper._target_ else None
        if self.jobs and self.jobs > MOST_JOBS:
            raise InputError(f"The sweep has more than {MOST_JOBS:,} jobs. Split it, or use a sweeper.")

    def check(self, *, on_this_machine: bool) -> None:
        """Compose and check all the jobs first, so that a mistyped key or value does not wait for torch."""
        configs = {" ".join(words): resolved(*self._composed(words)) for words in self._distinct_jobs()}
        _check_each(configs, check_values)
        load_libraries(self.config.tracking)
        _check_each(configs, lambda cfg: prepare(cfg, on_this_machine=on_this_machine))

    def check_unchanged(self, jobs: list[RunFolder]) -> None:
        """Jobs that have yet to start are composed anew, and must be like those that ran before."""
        if sum(job.record.status == FINISHED for job in jobs) == self.jobs:
            return  # all that is left is to send them to MLflow
        finished_last = sorted(jobs, key=lambda job: job.record.status == FINISHED)
        for job in {str(job.record.labels | {"seed": ""}): job for job in finished_last}.values():
            labels = job.record.labels
            words = [f"{key}={labels.get(key.lstrip('+'), of[0])}" for key, of in self.values.items()]
            typed, hydra = self._composed(words)
            task = prepare(cfg := resolved(typed, hydra), on_this_machine=False)
            change = _changed_key(job.cfg, cfg, typed)
            if change is None and job.record.status == FINISHED and not task.could_have_written(job.path):
                change = "problem"
            if change:
                raise InputError(
                    f"The sweep's {change} has changed since {job.path} ran, and its table would mix both. "
                    "Undo the change to resume, or start a new sweep."
                )

    def _composed(self, words: list[str]) -> tuple[DictConfig, Any]:
        config = self.loader.load_sweep_config(self.config, words)
        config.hydra.job.id, config.hydra.job.num = "0", 0
        config.hydra.runtime.output_dir = config.hydra.sweep.dir
        HydraConfig.instance().set_config(config)  # for interpolations such as ${hydra:job.num}
        cfg = OmegaConf.masked_copy(config, [str(key) for key in config if key != "hydra"])
        if set_password_aside(cfg):  # Hydra would write it into the job's folder
            raise InputError("Only some jobs have the password in tracking.uri. Give all jobs one store.")
        return cfg, config.hydra

    def _distinct_jobs(self) -> Iterator[list[str]]:
        """Every combination but for whole-number seeds; for a sweeper that chooses, a few of each key."""
        words = {key: [f"{key}={value}" for value in values] for key, values in self.values.items()}
        if all(seed.isdigit() for seed in self.values.get("seed", [""])):
            del words["seed"][1:]
        if self.jobs:
            yield from map(list, itertools.product(*words.values()))
            return
        first = {key: choices[0] for key, choices in words.items()}
        yield list(first.values())
        for key, choices in words.items():
            yield from (list((first | {key: choice}).values()) for choice in choices[1:20])


def _changed_key(before: DictConfig, now: DictConfig, typed: DictConfig) -> str | None:
    """Of those that can change a result. An interpolation may rightly differ, as ${now:...} does."""
    old, new = dict(flattened(plain(before))), dict(flattened(plain(now)))
    unresolved = dict(flattened(cast(dict[str, Any], OmegaConf.to_container(typed))))
    for key in old | new:
        is_free = key.partition(".")[0] in _FREE_TO_CHANGE or "${" in str(unresolved.get(key))
        if not is_free and old.get(key) != new.get(key):
            return key
    return None


def _check_each(configs: dict[str, DictConfig], check: Callable[[DictConfig], object]) -> None:
    for name, cfg in configs.items():
        try:
            check(cfg)
        except foreseen() as error:
            raise InputError(f"No job was started, because of the job with {name}: {error}") from error
