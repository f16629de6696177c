# The fixed-point iteration with labels at random times. null keeps the solver's default.
_target_: deepkac.RandomTimeFixedPoint
rounds: null
points: null
n_inner: null
final_samples: null
shape: null
rate: null
