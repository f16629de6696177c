"""Training with Lightning, inside another program: the base module, checkpoints, the clock and signals."""
