# Hamilton–Jacobi–Bellman; strength is λ. null keeps the function's default.
_target_: deepkac.pde.catalogue.hjb
dim: null
horizon: null
x0: null
strength: null
dtype: null
