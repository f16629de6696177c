# Linear-quadratic control. null keeps the function's default.
_target_: deepkac.pde.catalogue.riccati
dim: null
horizon: null
x0: null
dtype: null
