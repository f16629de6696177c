# A terminal condition with an unbounded slope. null keeps the function's default.
_target_: deepkac.pde.catalogue.non_lipschitz
dim: null
horizon: null
x0: null
exponent: null
dtype: null
