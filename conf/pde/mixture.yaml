# Steering to the nearest of five targets. null keeps the function's default.
_target_: deepkac.pde.catalogue.mixture
dim: null
horizon: null
x0: null
separation: null
dtype: null
