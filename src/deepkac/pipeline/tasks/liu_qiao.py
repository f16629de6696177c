"""task=liu_qiao: the tables and figures of the paper, beside the numbers that it prints."""

from pathlib import Path
from typing import Any

from omegaconf import DictConfig

from deepkac.core.checks import whole_number
from deepkac.core.errors import choose
from deepkac.core.noise import Noise
from deepkac.core.training.stepped import Runtime
from deepkac.particles.catalogue import liu_qiao as paper
from deepkac.pipeline.figures.style import figure
from deepkac.pipeline.task import History, Outcome, Task
from deepkac.pipeline.terminal import aligned


class LiuQiaoTask(Task):
    def __init__(self, cfg: DictConfig) -> None:
        self.make = choose(
            "part", cfg.part, {"table1": self._table_1, "table2": self._table_2, "figures": self._figures}
        )
        self.part, self.runs, self.seed = cfg.part, whole_number("runs", cfg.runs, least=2), cfg.seed

    def metric_names(self) -> list[str]:
        return ["seconds"]

    def compute(self, runtime: Runtime) -> tuple[dict[str, Any], str, float]:
        began = runtime.clock.now()
        return *self.make(), runtime.clock.now() - began

    def report(self, result: tuple[dict[str, Any], str, float], folder: Path, history: History) -> Outcome:
        numbers, text, seconds = result
        (folder / "summary.txt").write_text(f"{text}\n", encoding="utf-8")
        for name, paths in numbers.items() if self.part == "figures" else ():
            title = f"One particle, N = {paths['particles']}, M = {len(paths['times']) - 1}"
            with figure(folder / "figures" / f"{name}.png", title=title) as (panel,):
                panel.plot(
                    paths["fine_times"], paths["solution"], color="k", linewidth=0.7, label="solution X"
                )
                panel.plot(paths["times"], paths["particle"], drawstyle="steps-post", label="particle Y")
                panel.set(xlabel="t")
                panel.legend(frameon=False, fontsize="small")
        return Outcome(
            result=numbers | {"seconds": seconds},
            metrics={"seconds": seconds},
            summary=text,
            objective="seconds",
        )

    def _table_1(self) -> tuple[dict[str, Any], str]:
        printed = paper.PRINTED_TABLE_1
        held, bounded = zip(
            *(paper.table_1_row(particles, self.runs, self.seed) for particles in printed), strict=True
        )
        tables = {
            "printed": list(printed.values()),
            "reconstructed": [row.mean(0).tolist() for row in held],
            "spread_of_one_run": [row.std(0).tolist() for row in held],
            "coupled_error": [row.mean(0).tolist() for row in bounded],
        }
        texts = []
        for name, table in tables.items():
            rows = [
                (f"N = {n}", *(f"{cell:.3g}" for cell in row)) for n, row in zip(printed, table, strict=True)
            ]
            texts.append(name.replace("_", " ") + "\n" + aligned([("M", *map(str, paper.STEPS)), *rows]))
        return {"particles": list(printed), "steps": paper.STEPS, **tables}, "\n\n".join(texts)

    def _table_2(self) -> tuple[dict[str, Any], str]:
        printed = paper.PRINTED_TABLE_2
        single, pooled = zip(
            *(paper.table_2_column(horizon, self.runs, self.seed) for horizon in printed), strict=True
        )
        table: dict[str, Any] = {
            "horizon": list(printed),
            "printed": list(printed.values()),
            "single_path": [float(runs.mean()) for runs in single],
            "single_path_spread": [float(runs.std()) for runs in single],
            "pooled": [float(runs.mean()) for runs in pooled],
            "pooled_spread": [float(runs.std()) for runs in pooled],
        }
        rows = [(name.replace("_", " "), *(f"{cell:.5g}" for cell in row)) for name, row in table.items()]
        return table, aligned(rows)

    def _figures(self) -> tuple[dict[str, Any], str]:
        figures = {}
        for name, particles, steps in (("figure1", 160, 16), ("figure2", 2560, 256)):
            exact, (system,) = paper.coupled(particles, [steps], 1, Noise(self.seed, name))
            figures[name] = {
                "particles": particles,
                "fine_times": exact.times.tolist(),
                "solution": exact.values[:, 0, 0, 0].tolist(),
                "times": system.times.tolist(),
                "particle": system.values[:, 0, 0, 0].tolist(),
            }
        return figures, "Drew figures/figure1.png and figures/figure2.png."
