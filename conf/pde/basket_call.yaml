# A call on a geometric mean. null keeps the function's default.
_target_: deepkac.pde.catalogue.basket_call
dim: null
horizon: null
x0: null
drift: null
volatility: null
rate: null
strike: null
dtype: null
