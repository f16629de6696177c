# An oscillating solution over Cox–Ingersoll–Ross processes. null keeps the function's default.
_target_: deepkac.pde.catalogue.cir
dim: null
horizon: null
x0: null
rate: null
level: null
volatility: null
decay: null
strength: null
dtype: null
