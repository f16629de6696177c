# Different rates for lending and borrowing. null keeps the function's default.
_target_: deepkac.pde.catalogue.different_rates
dim: null
horizon: null
x0: null
drift: null
volatility: null
lending_rate: null
borrowing_rate: null
lower_strike: null
upper_strike: null
dtype: null
