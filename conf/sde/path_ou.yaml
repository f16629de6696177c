# dX = -k ∫(X_t - E X_s) ds dt + σ dW. null keeps the function's default.
_target_: deepkac.particles.catalogue.path_ou
k: null
sigma: null
mean: null
spread: null
