"""The contracts that built-in parts keep, to try on your own. A broken one raises an `AssertionError`."""

lazy from .particles import check_estimator as check_estimator
lazy from .particles import check_memory as check_memory
lazy from .processes import check_process as check_process
lazy from .solvers import SOLVER_CONTRACTS as SOLVER_CONTRACTS
lazy from .solvers import check_solver as check_solver

__all__ = [name for name in dir() if not name.startswith("_")]
