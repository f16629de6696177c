# linear, plus κ times an exponential average of the past. null keeps the function's default.
_target_: deepkac.particles.catalogue.memory
theta: null
beta: null
sigma: null
kappa: null
rate: null
x0: null
dim: null
