"""The Hydra entry point, its tasks, MLflow tracking and reports. Configs name only what is exported here."""

lazy from .cli.run_hook import RunCallback as RunCallback
lazy from .cli.sweep_hook import SweepCallback as SweepCallback
lazy from .tasks.estimate import EstimateTask as EstimateTask
lazy from .tasks.liu_qiao import LiuQiaoTask as LiuQiaoTask
lazy from .tasks.simulate import SimulateTask as SimulateTask
lazy from .tasks.solve import SolveTask as SolveTask
