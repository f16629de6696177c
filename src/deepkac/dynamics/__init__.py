"""Forward dynamics: processes, time grids, the rollout, and the bias of a time step."""
