"""The networks that deep solvers train."""
