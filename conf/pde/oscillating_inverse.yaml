# An oscillating solution with an inverse non-linearity. null keeps the function's default.
_target_: deepkac.pde.catalogue.oscillating_inverse
dim: null
horizon: null
x0: null
drift: null
volatility: null
growth: null
strength: null
dtype: null
