# A payoff with a jump. null keeps the function's default.
_target_: deepkac.pde.catalogue.digital
dim: null
horizon: null
x0: null
volatility: null
rate: null
dtype: null
