# An oscillating solution with a square non-linearity. null keeps the function's default.
_target_: deepkac.pde.catalogue.oscillating_square
dim: null
horizon: null
x0: null
drift: null
volatility: null
growth: null
strength: null
dtype: null
