# linear, plus κX(t - lag). null keeps the function's default.
_target_: deepkac.particles.catalogue.delay
theta: null
beta: null
sigma: null
kappa: null
lag: null
x0: null
dim: null
