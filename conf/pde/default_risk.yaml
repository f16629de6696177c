# The least of many assets, with default risk. null keeps the function's default.
_target_: deepkac.pde.catalogue.default_risk
dim: null
horizon: null
x0: null
drift: null
volatility: null
recovery: null
rate: null
high_intensity: null
low_intensity: null
high_risk_value: null
low_risk_value: null
dtype: null
