# The Euler likelihood, pooled over all units. Its bias does not shrink with more units.
_target_: deepkac.Estimator
name: euler
