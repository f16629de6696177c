"""The built-in tasks: solve, simulate, estimate, and the tables of Liu and Qiao."""
