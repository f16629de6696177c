"""Semilinear PDEs: problems, processes, solvers and solutions."""
