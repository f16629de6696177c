# Two wells, and a pull to the mean. null keeps the function's default.
_target_: deepkac.particles.catalogue.double_well
a: null
b: null
sigma: null
mean: null
spread: null
