# The Euler likelihood's score, without its first-order bias in the step.
_target_: deepkac.Estimator
name: corrected
