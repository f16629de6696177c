# dX = (θX + βEX) dt + σ dW. null keeps the function's default.
_target_: deepkac.particles.catalogue.linear
theta: null
beta: null
sigma: null
x0: null
dim: null
