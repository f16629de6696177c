# Allen–Cahn. null keeps the function's default.
_target_: deepkac.pde.catalogue.allen_cahn
dim: null
horizon: null
x0: null
dtype: null
