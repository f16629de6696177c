# Black–Scholes–Barenblatt. null keeps the function's default.
_target_: deepkac.pde.catalogue.barenblatt
dim: null
horizon: null
x0: null
volatility: null
rate: null
dtype: null
